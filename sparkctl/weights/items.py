"""The models, images and native builds that a profile needs, and the nodes that need each."""

import posixpath
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from sparkctl.config.cluster import Cluster
from sparkctl.config.files import load_profile
from sparkctl.home import Home
from sparkctl.plan.job import ANY_COMMAND
from sparkctl.plan.needs import is_only_recorded, needs_of, quantisation_of, second_models, with_model
from sparkctl.plan.release import PlacedWorkload
from sparkctl.plan.resolve import resolve
from sparkctl.plan.tokenizer import needs_tokenizer
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.builds import BuildPlace
from sparkctl.wire.facts import Login
from sparkctl.wire.weights import ModelCopy

# Homes differ between nodes, so needs are compared as they would be in one.
ANY_LOGIN = Login(0, "", "/~", "", "")


@dataclass
class Item:
    name: str
    kind: Literal["model", "image", "build"]
    placed: PlacedWorkload
    rank: int
    nodes: list[str] = field(default_factory=list)
    is_second_folder: bool = False
    """`name` is then the path that the model's `config.json` gives for its weights."""
    own_nodes: list[str] = field(default_factory=list)
    """Those of `nodes` on which the profile itself needs it, and not only `base`."""
    needs_tokenizer: bool = False
    users: dict[str, list["Item"]] = field(default_factory=dict)
    """By node, the item as each rank there names it. The ranks of llama.cpp run different programs of one build."""
    launched: dict[str, str] = field(default_factory=dict)
    """By node, the content that a build had at its last launch."""

    @property
    def quantisation(self) -> str | None:
        return quantisation_of(self.placed) if self.kind == "model" else None

    @property
    def key(self) -> Hashable:
        """Equal for two items that are the same files."""
        need = self.need_on(ANY_LOGIN)
        if self.kind == "build":
            return need.neighbours or (posixpath.dirname(need.name), posixpath.basename(self.name))
        return replace(need, mounts=()), self.quantisation

    def need_on(self, login: Login) -> ArtifactQuery:
        needs = needs_of(self.placed, self.rank, login)
        need = needs.model if self.kind == "model" else needs.build
        assert need
        return ArtifactQuery("model", need.on_node(self.name)) if self.is_second_folder else need

    def need_of(self, node: str, login: Login) -> ArtifactQuery:
        """Like `need_on`, but for a build it is the program that this node's rank runs."""
        return self.users.get(node, [self])[0].need_on(login)

    def build_on(self, login: Login) -> BuildPlace:
        need = self.need_on(login)
        folder = need.neighbours or posixpath.dirname(need.name)
        paths = (user.need_on(login).name for users in self.users.values() for user in users)
        programs = dict.fromkeys(posixpath.relpath(path, folder) for path in paths)
        return BuildPlace(folder, tuple(programs), is_whole_folder=bool(need.neighbours))

    def second_folders(self, copies: Mapping[str, ModelCopy]) -> list["Item"]:
        """Gives the folders in which these copies of the model say that their weights are."""
        if self.is_second_folder:
            return []
        named = {node: one.weights_at for node, one in copies.items() if one.weights_at}
        items = []
        for path in dict.fromkeys(named.values()):
            nodes = [node for node in self.nodes if named.get(node, path) == path]
            item = replace(self, name=path, nodes=nodes, is_second_folder=True, needs_tokenizer=False)
            # A Docker volume cannot be read from outside a container.
            items += [item] if nodes and item.need_on(ANY_LOGIN).name.startswith("/") else []
        return items


def items_of(home: Home, cluster: Cluster, profile: str) -> list[Item]:
    loaded = load_profile(home, profile)
    base = load_profile(home, cluster.base) if cluster.base else None
    return items_for(
        resolve(loaded, cluster, base, command=ANY_COMMAND if loaded.settings.job else ()).everything
    )


def items_for(workloads: Iterable[PlacedWorkload]) -> list[Item]:
    items: dict[Hashable, Item] = {}
    for placed in (placed for placed in workloads if not placed.service):
        for rank, node in enumerate(placed.node_names):
            for found in _of_rank(placed, rank):
                item = items.setdefault(found.key, found)
                item.nodes += [] if node in item.nodes else [node]
                item.own_nodes += [] if placed.in_base else [node]
                item.needs_tokenizer |= found.needs_tokenizer
                if found.kind == "build":
                    item.users.setdefault(node, []).append(Item(found.name, "build", placed, rank))
    return list(items.values())


def _of_rank(placed: PlacedWorkload, rank: int) -> Iterator[Item]:
    for model in filter(None, [placed.settings.model, *second_models(placed, rank, ANY_LOGIN)]):
        loading = with_model(placed, model)
        if needs_of(loading, rank, ANY_LOGIN).model:
            is_main = model == placed.settings.model
            yield Item(model, "model", loading, rank, needs_tokenizer=is_main and needs_tokenizer(placed))
    build = placed.of_rank(rank).build
    if build.image:
        yield Item(build.image, "image", placed, rank)
    # A program that is found on the PATH was installed, and an interpreter's build is in its packages.
    elif build.binary and "/" in build.binary and not is_only_recorded(placed, rank):
        yield Item(build.keep or build.binary, "build", placed, rank)

"""The models and images that a profile needs, and the nodes that need each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from sparkctl.config.cluster import Cluster
from sparkctl.config.files import load_profile
from sparkctl.home import Home
from sparkctl.plan.job import ANY_COMMAND
from sparkctl.plan.needs import needs_of, quantisation_of, second_models, with_model
from sparkctl.plan.release import PlacedWorkload
from sparkctl.plan.resolve import resolve
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.facts import Login
from sparkctl.wire.weights import ModelCopy

# Homes differ between nodes, so needs are compared as they would be in one.
ANY_LOGIN = Login(0, "", "/~", "", "")


@dataclass
class Item:
    name: str
    is_image: bool
    placed: PlacedWorkload
    rank: int
    nodes: list[str] = field(default_factory=list)
    is_second_folder: bool = False
    """`name` is then the path that the model's `config.json` gives for its weights."""

    @property
    def quantisation(self) -> str | None:
        return None if self.is_image else quantisation_of(self.placed)

    def need_on(self, login: Login) -> ArtifactQuery:
        needs = needs_of(self.placed, self.rank, login)
        need = needs.build if self.is_image else needs.model
        assert need
        return ArtifactQuery("model", need.on_node(self.name)) if self.is_second_folder else need

    def second_folders(self, copies: Mapping[str, ModelCopy]) -> list["Item"]:
        """Gives the folders in which these copies of the model say that their weights are."""
        if self.is_second_folder:
            return []
        named = {node: one.weights_at for node, one in copies.items() if one.weights_at}
        items = []
        for path in dict.fromkeys(named.values()):
            nodes = [node for node in self.nodes if named.get(node, path) == path]
            item = replace(self, name=path, nodes=nodes, is_second_folder=True)
            # A Docker volume cannot be read from outside a container.
            items += [item] if nodes and item.need_on(ANY_LOGIN).name.startswith("/") else []
        return items


def items_of(home: Home, cluster: Cluster, profile: str) -> list[Item]:
    loaded = load_profile(home, profile)
    base = load_profile(home, cluster.base) if cluster.base else None
    release = resolve(loaded, cluster, base, command=ANY_COMMAND if loaded.settings.job else ())
    items: dict[tuple[ArtifactQuery, str | None], Item] = {}
    for placed in (placed for placed in release.everything if not placed.service):
        for rank, node in enumerate(placed.node_names):
            for found in _of_rank(placed, rank):
                need = replace(found.need_on(ANY_LOGIN), mounts=())
                item = items.setdefault((need, found.quantisation), found)
                item.nodes += [] if node in item.nodes else [node]
    return list(items.values())


def _of_rank(placed: PlacedWorkload, rank: int) -> Iterator[Item]:
    for model in filter(None, [placed.settings.model, *second_models(placed, rank, ANY_LOGIN)]):
        loading = with_model(placed, model)
        if needs_of(loading, rank, ANY_LOGIN).model:
            yield Item(model, False, loading, rank)
    if image := placed.of_rank(rank).build.image:
        yield Item(image, True, placed, rank)

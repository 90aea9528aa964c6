"""A profile placed on nodes, with what it was built from: all that is needed to launch it again."""

import functools
import hashlib
import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from pydantic import Field

from sparkctl.config import placeholders
from sparkctl.config.arguments import SecretFile
from sparkctl.config.cluster import Guard, Node
from sparkctl.config.values import Settings, Time
from sparkctl.config.workload import SERVICE_KINDS, Ready, Workload
from sparkctl.engines import ENGINES
from sparkctl.engines.base import API_KEY, Engine
from sparkctl.engines.flags import without
from sparkctl.group_names import name_of_copy
from sparkctl.plan.hosts import Host
from sparkctl.wire.services import Service

# Settings that say how a workload is judged and watched, not what runs.
NOT_IDENTITY = {
    *("nodes", "class_", "exclusive", "memory", "api", "expect", "requires"),
    *("timeouts", "launch_attempts", "recovery", "ready", "openai", "vision"),
}


class Pin(Settings):
    """What one rank was launched from."""

    build: str | None = None
    """The binary's hash, or the image's content before any mods."""
    image_id: str | None = None
    """The id of the image that runs, which has the mods applied."""
    model: str | None = None


class Mod(Settings):
    """What was found in a mod's folder."""

    content: str | None = None
    problem: str | None = None


class PlacedWorkload(Settings):
    name: str
    settings: Workload
    nodes: tuple[Node, ...]
    vars: dict[str, str] = Field(default_factory=dict)
    pins: dict[str, Pin] = Field(default_factory=dict)
    mods: dict[str, Mod] = Field(default_factory=dict)
    secrets_digest: str = ""
    in_base: bool = False

    @property
    def engine(self) -> Engine:
        return ENGINES[self.settings.engine]

    @property
    def node_names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes)

    @property
    def is_group(self) -> bool:
        return self.engine.forms_group if self.settings.group is None else self.settings.group

    @property
    def port(self) -> int | None:
        return self.settings.port or self.engine.default_port

    @property
    def rendezvous_port(self) -> int:
        return self.settings.rendezvous_port or self.engine.default_rendezvous_port

    @property
    def service(self) -> Service | None:
        named = (Service(kind, name) for kind in SERVICE_KINDS if (name := getattr(self.settings, kind)))
        return next(named, None)

    @property
    def ready(self) -> Ready | None:
        return self.settings.ready or self.engine.ready

    @property
    def answers_completions(self) -> bool:
        return self.settings.openai or (self.engine.serves_model and self.settings.ready is None)

    @property
    def identity(self) -> str:
        """Equal for two workloads exactly when one may go on running in place of the other."""
        declared = self.settings.model_dump(mode="json", exclude=NOT_IDENTITY, exclude_defaults=True)
        declared["reserve"] = self.settings.memory.reserve
        if self.mods:
            declared["mods"] = {folder: mod.content for folder, mod in self.mods.items()}
        places = [(node.name, node.hcas) for node in self.nodes]
        pins = {node: (pin.build, pin.model) for node, pin in self.pins.items()}
        text = json.dumps([declared, places, self.vars, pins, self.secrets_digest], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def groups(self) -> list["Group"]:
        ranks = tuple(range(len(self.nodes)))
        if self.is_group or len(ranks) == 1:
            return [Group(self.name, self, ranks)]
        return [
            Group(name_of_copy(self.name, node), self, (rank,)) for rank, node in enumerate(self.node_names)
        ]

    def patch_key(self, rank: int) -> str | None:
        """Names what this rank's mods make of its image. None without mods, or without the image."""
        pin, folders = self.pins.get(self.node_names[rank], Pin()), self.of_rank(rank).build.mods
        if not (folders and pin.build):
            return None
        parts = [pin.build, *(self.mods[folder].content for folder in folders)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @property
    def on_ray(self) -> bool:
        """Whether sparkctl starts Ray for it. On one node vLLM does that itself."""
        return self.settings.backend == "ray" and self.is_group and len(self.nodes) > 1

    def is_worker(self, rank: int) -> bool:
        return self.is_group and rank > 0

    def of_rank(self, rank: int) -> Workload:
        """The settings as one rank sees them."""
        shared = self.settings
        if self.is_worker(rank) and self.on_ray:
            shared = shared.model_copy(update={"command": None, "args": ()})
        elif self.is_worker(rank) and shared.command is None:
            args = without(shared.args, self.engine.head_only_flags) if self.engine.workers_take_args else ()
            shared = shared.model_copy(update={"args": args})
        own = shared.for_rank(rank)
        return own.model_copy(update={"args": tuple(map(self._known, own.args))}) if self.vars else own

    def _known(self, word: object) -> object:
        """With its `vars` put in, so that a memory fraction or a size in one is checked like any other."""
        filled = (
            placeholders.fill_early(word, self.vars) if isinstance(word, str) and "$${" not in word else None
        )
        return word if filled is None or "${" in filled else filled

    def known_env(self, rank: int) -> dict[str, str]:
        """The owner's variables, less secrets and those that only a launch can fill in."""
        texts = ((name, value) for name, value in self.of_rank(rank).env.items() if isinstance(value, str))
        filled = ((name, placeholders.fill_early(value, self.vars)) for name, value in texts)
        return {name: value for name, value in filled if value is not None}

    def ports_of(self, rank: int) -> tuple[int, ...]:
        serves = not self.is_worker(rank) or self.engine.workers_hold_port
        # Nothing is known of where a program of the user's own meets, unless the user says.
        meets = (
            self.is_group
            and len(self.nodes) > 1
            and (self.engine.serves_model or self.settings.rendezvous_port)
        )
        waited_for = (
            self.settings.workers and self.settings.workers.ready and self.settings.workers.ready.port
        )
        holds = bool(rank) == bool(self.engine.workers_hold_rendezvous_port or waited_for)
        return tuple(filter(None, [serves and self.port, meets and holds and self.rendezvous_port]))

    def secret_files(self, rank: int) -> dict[str, str]:
        """The files on the controller, by the names that they get on the node."""
        settings = self.of_rank(rank)
        files = {
            f"env-{name}": value.file for name, value in settings.env.items() if isinstance(value, SecretFile)
        }
        if settings.api_key_file and not self.is_worker(rank):
            files[API_KEY] = settings.api_key_file
        return files


@dataclass(frozen=True)
class Group:
    """Ranks that start, fail and stop together: all of a model's, or one copy of a server."""

    name: str
    workload: PlacedWorkload
    ranks: tuple[int, ...]

    @functools.cached_property
    def identity(self) -> str:
        return self.workload.identity

    @functools.cached_property
    def nodes(self) -> tuple[str, ...]:
        return tuple(self.workload.nodes[rank].name for rank in self.ranks)

    @property
    def places(self) -> list[tuple[int, str]]:
        return list(zip(self.ranks, self.nodes, strict=True))


def nodes_of(groups: Iterable[Group]) -> list[str]:
    return list(dict.fromkeys(node for group in groups for node in group.nodes))


class Release(Settings):
    profile: str
    role: str = "profile"
    """The kind of layer that it is for: `profile`, `base` or `added`."""
    workloads: tuple[PlacedWorkload, ...] = ()
    """The release's own workloads. One that sparkctl 0.1 stored has those of `base` after them."""
    job: PlacedWorkload | None = None
    trial: bool = False
    known_good_after: Time = 600.0
    guard: Guard | None = None
    hosts: dict[str, Host] = Field(default_factory=dict)
    fallback: str | None = Field(default=None, exclude=True)
    """The fallback profile. It is stored beside the release, so that naming one costs no known-good mark."""
    overrides: tuple[str, ...] = Field(default=(), exclude=True)
    """What `--set` gave it, as typed. That too is kept beside it."""

    @property
    def everything(self) -> tuple[PlacedWorkload, ...]:
        return (*self.workloads, *filter(None, [self.job]))

    def changed(self, changes: Callable[[PlacedWorkload], dict[str, object]]) -> "Release":
        """With these changes to each workload that sparkctl launches, and to the job."""

        def change(placed: PlacedWorkload) -> PlacedWorkload:
            return placed if placed.service else placed.model_copy(update=changes(placed))

        workloads, job = tuple(map(change, self.workloads)), self.job and change(self.job)
        return self.model_copy(update={"workloads": workloads, "job": job})

    @property
    def own(self) -> tuple[PlacedWorkload, ...]:
        return tuple(placed for placed in self.workloads if placed.in_base == (self.role == "base"))

    def alone(self) -> "Release":
        """Return it without the workloads of `base`, and without the hosts that only they use."""
        if self.own == self.workloads:
            return self
        alone = self.model_copy(update={"workloads": self.own})
        used = nodes_of([*alone.groups(), *(self.job.groups if self.job else ())])
        return alone.model_copy(update={"hosts": {n: self.hosts[n] for n in used if n in self.hosts}})

    def groups(self, down: Collection[str] = ()) -> list[Group]:
        """Those of its own that have ranks, if no other layer is in their way."""
        launched = (placed for placed in self.own if not placed.service and placed.name not in down)
        return [group for placed in launched for group in placed.groups]

    @property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for placed in self.everything for node in placed.nodes}

"""The stored records. Each is kept as JSON, so a field with a default can be added without a migration."""

from dataclasses import dataclass, field

from sparkctl.wire.ranks import Baseline


@dataclass(frozen=True)
class Goal:
    """A release, less the workloads that were taken down."""

    release: int
    down: tuple[str, ...] = ()


@dataclass(frozen=True)
class Options:
    skip: tuple[str, ...] = ()
    drain: bool = True
    revert: bool = True
    take_over: bool = False
    replace: tuple[int, ...] = ()
    """Launches to stop even though they match the goal."""


@dataclass
class Operation:
    kind: str
    target: Goal | None
    fallback: Goal | None
    options: Options
    id: int = 0
    phase: str = "going"
    """`going`, `reverting` or `done`."""
    failure: str | None = None


@dataclass(frozen=True)
class Place:
    rank: int
    node: str
    id: str


@dataclass(frozen=True)
class Probe:
    """How to reach a group's server from its first node."""

    address: str
    port: int
    key: str | None = None


@dataclass
class Launch:
    """One attempt to run a group. Its id is the generation on the ranks' labels."""

    group: str
    workload: str
    identity: str
    release: int | None
    operation: int
    id: int = 0
    phase: str = "starting"
    """`starting`, `serving`, `stopping` (owed until every rank is seen gone) or `over`."""
    places: tuple[Place, ...] = ()
    """Stored before any rank starts."""
    probe: Probe | None = None
    rails: int | None = None
    """To each peer, as cabled."""
    started: float = 0.0
    ready: float | None = None
    ended: float | None = None
    kv_tokens: int | None = None
    problems: tuple[str, ...] = ()
    failure: str | None = None
    signature: str | None = None
    memory_due: dict[str, Baseline] = field(default_factory=dict)
    """What each node's memory should come back to, until it is seen to."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(place.node for place in self.places)

    @property
    def endpoint(self) -> str | None:
        if self.probe is None:
            return None
        address = f"[{self.probe.address}]" if ":" in self.probe.address else self.probe.address
        return f"http://{address}:{self.probe.port}"


@dataclass(frozen=True)
class Event:
    time: float
    kind: str
    node: str | None
    workload: str | None
    message: str

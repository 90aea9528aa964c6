"""The stored records. Each is kept as JSON, so a field with a default can be added without a migration."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from sparkctl.address import url_of
from sparkctl.wire.guard import Sample
from sparkctl.wire.ranks import Baseline
from sparkctl.wire.services import Service


class OperationKind(StrEnum):
    UP = auto()
    DOWN = auto()
    RESTART = auto()
    ROLLBACK = auto()
    RUN = auto()
    RETURN = auto()
    """A lease has ended."""
    RECOVERY = auto()


class OperationPhase(StrEnum):
    APPLYING = "going"
    RUNNING_JOB = "working"
    REVERTING = auto()
    DONE = auto()


class LaunchPhase(StrEnum):
    STARTING = auto()
    SERVING = auto()
    STOPPING = auto()
    """It stays so until every rank is seen gone."""
    OVER = auto()


class ItemState(StrEnum):
    WAITING = auto()
    RUNNING = auto()
    DONE = auto()
    FAILED = auto()


class Mark(StrEnum):
    GOOD = auto()
    BAD = auto()


@dataclass(frozen=True)
class DesiredState:
    """A release, without the workloads that were taken down."""

    release: int
    down: tuple[str, ...] = ()
    skip: tuple[str, ...] = field(default=(), compare=False)
    """Checks that the user went past, and that a recovery goes past too."""


@dataclass(frozen=True)
class Lease:
    """The wanted state holds only for a while, and `back_to` comes after it."""

    back_to: DesiredState
    seconds: float | None = None
    idle: float | None = None
    watched: tuple[str, ...] = ()
    """The groups whose use keeps it from being idle."""
    since: float | None = None
    """When the profile became ready."""

    @property
    def ends(self) -> float | None:
        return self.since + self.seconds if self.since and self.seconds is not None else None


@dataclass(frozen=True)
class Options:
    skip: tuple[str, ...] = ()
    drain: bool = True
    revert: bool = True
    take_over: bool = False
    replace: tuple[int, ...] = ()
    """Launches to stop even though they match the goal."""
    only: tuple[str, ...] | None = None
    """The wanted workloads that it may start. The others are supervision's to mend."""
    empty_cache: bool = False


@dataclass
class Operation:
    kind: OperationKind
    target: DesiredState | None
    fallback: DesiredState | None
    options: Options
    id: int = 0
    phase: OperationPhase = OperationPhase.APPLYING
    failure: str | None = None
    began: float = 0.0
    automatic: bool = False
    previous: DesiredState | None = None
    lease: Lease | None = None
    previous_lease: Lease | None = None


@dataclass(frozen=True)
class Budget:
    """A group's unattended relaunches."""

    spent: tuple[float, ...] = ()
    free: bool = False
    halted: str | None = None
    """Why nothing more is tried."""
    halted_at: float = 0.0


@dataclass(frozen=True)
class Displaced:
    """An owner's service that sparkctl has stopped and must start again."""

    node: str
    service: Service


@dataclass
class JobItem:
    number: int
    text: str
    node: str | None = None
    state: ItemState = ItemState.WAITING
    outcome: str | None = None


@dataclass(frozen=True)
class Measured:
    kv_tokens: int | None
    start_seconds: float


@dataclass(frozen=True)
class PhaseTime:
    name: str
    seconds: float


@dataclass(frozen=True)
class StartTimes:
    """How one start that became ready spent its time."""

    identity: str
    model: str
    """With its engine and its number of nodes."""
    cold: bool
    phases: tuple[PhaseTime, ...]

    @property
    def seconds(self) -> float:
        return round(sum(phase.seconds for phase in self.phases), 1)


@dataclass(frozen=True)
class ReleaseEntry:
    id: int
    profile: str
    created: float
    used: float
    trial: bool = False
    mark: Mark | None = None
    measured: dict[str, Measured] = field(default_factory=dict)

    @property
    def known_good(self) -> bool:
        return self.mark is Mark.GOOD


@dataclass(frozen=True)
class CheckOutcome:
    """The result of one check of `test`."""

    check: str
    level: str
    """`ok`, `fail` or `unknown`."""
    message: str
    remedy: str | None = None
    again: bool = False
    """Supervision got no answer, and has one more try."""


@dataclass(frozen=True)
class BenchRun:
    """One run of `bench`: some requests, sent at once."""

    concurrency: int
    tokens: int
    seconds: float
    first_token_seconds: float
    spoiled: str | None = None

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds


@dataclass(frozen=True)
class GpuUnderLoad:
    node: str
    driver: str | None
    clock_mhz: int | None


@dataclass(frozen=True)
class Bench:
    release: int
    workload: str
    time: float
    max_tokens: int
    runs: tuple[BenchRun, ...]
    nodes: tuple[GpuUnderLoad, ...]
    watched: bool = True
    """The engine's open requests could be counted in every run."""
    too_slow: bool = False
    """It missed its `--no-slower-than`."""
    id: int = 0

    @property
    def spoiled(self) -> bool:
        return any(run.spoiled for run in self.runs)

    @property
    def is_sound(self) -> bool:
        """Return True if later benches may be compared with this one."""
        return not self.spoiled and not self.too_slow


@dataclass(frozen=True)
class RankLocation:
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
    phase: LaunchPhase = LaunchPhase.STARTING
    places: tuple[RankLocation, ...] = ()
    """Stored before any rank starts."""
    probe: Probe | None = None
    rails: int | None = None
    """To each peer, as cabled."""
    started: float = 0.0
    ready: float | None = None
    kv_tokens: int | None = None
    stuck_clocks: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    missed_tests: dict[str, str] = field(default_factory=dict)
    """Those of `expect.tests` that its release has missed, and how."""
    route: str | None = None
    """The path on which its server answered. It is None until its answers have been examined."""
    flaws: dict[str, str] = field(default_factory=dict)
    """What makes it unusable although it runs, by kind. Each is removed when it is seen to be untrue."""
    flawed_until: float = 0.0
    failure: str | None = None
    signature: str | None = None
    fingerprint: str | None = None
    """Equal for two attempts that failed in the same way."""
    cure: str | None = None
    stalled: bool = False
    cold: bool = False
    """An engine that compiles its kernels started without any."""
    from_kept_copy: bool = False
    memory_due: dict[str, Baseline] = field(default_factory=dict)
    """What each node's memory should come back to, until it is seen to."""
    memory_deadline: float = 0.0

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(place.node for place in self.places)

    @property
    def endpoint(self) -> str | None:
        return url_of(self.probe.address, self.probe.port) if self.probe else None


@dataclass(frozen=True)
class Event:
    time: float
    kind: str
    """An `EventKind`, unless another version recorded it."""
    node: str | None
    workload: str | None
    message: str
    samples: tuple[Sample, ...] = ()
    """The memory readings behind an action of the guard."""

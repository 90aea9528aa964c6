"""The stored records. Each is kept as JSON, so a field with a default can be added without a migration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from sparkctl.address import url_of
from sparkctl.states import Outcome as Outcome
from sparkctl.store.result_records import Bench as Bench
from sparkctl.store.result_records import GpuUnderLoad as GpuUnderLoad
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
    """A lease has ended, or a profile comes back in place of its fallback."""
    RECOVERY = auto()
    BACK = auto()
    FALLBACK = auto()
    TEST = auto()
    BENCH = auto()
    BANDWIDTH = auto()
    POWER = auto()
    COMPARE = auto()
    SYNC = auto()
    PRUNE = auto()

    @property
    def only_measures(self) -> bool:
        return self in (OperationKind.TEST, OperationKind.BENCH, OperationKind.BANDWIDTH)


class Origin(StrEnum):
    USER = auto()
    LEASE = auto()
    DEMAND = "on-demand"
    RECOVERY = auto()


class OperationPhase(StrEnum):
    FETCHING = auto()
    """`sync`, or `up --sync` before its checks. It claims nothing."""
    QUEUED = auto()
    CHECKING = auto()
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
    """A layer holds only for a while, and `back_to` comes after it. An added profile has none, and just ends."""

    back_to: DesiredState | None
    seconds: float | None = None
    idle: float | None = None
    watched: tuple[str, ...] = ()
    """The groups whose use keeps it from being idle."""
    since: float | None = None
    """When the profile became ready."""
    on_demand: bool = False
    """A request brought it, so the gateway's requests count as use also where the engine counts none."""

    @property
    def ends(self) -> float | None:
        return self.since + self.seconds if self.since and self.seconds is not None else None


class LayerKind(StrEnum):
    """Each gives way to those before it."""

    JOB = auto()
    FALLBACK = auto()
    PROFILE = auto()
    ADDED = auto()
    BASE = auto()


# The keys of the layers that exist only once. The others are `job:OPERATION` and `added:PROFILE`.
FALLBACK, PROFILE, BASE = LayerKind.FALLBACK.value, LayerKind.PROFILE.value, LayerKind.BASE.value


def kind_of(layer: str) -> LayerKind:
    return LayerKind(layer.partition(":")[0])


@dataclass(frozen=True)
class Cause:
    """Why a fallback serves."""

    reason: str
    since: float
    gave_up: bool = False
    """The budget was spent, as opposed to a node staying away."""


@dataclass(frozen=True)
class Layer(DesiredState):
    lease: Lease | None = None
    previous: DesiredState | None = None
    """What `back` returns to."""
    displaces: tuple[str, ...] = ()
    """The groups of lower layers for which there is no memory beside it."""
    replaces: tuple[str, ...] = ()
    """The active profile's groups that a fallback stands in for."""
    cause: Cause | None = None
    down_until_up: tuple[str, ...] = ()
    """Those of `down` that only `down --all` stopped, which any `up` undoes."""

    @property
    def state(self) -> DesiredState:
        return DesiredState(self.release, self.down, self.skip)

    @classmethod
    def of(cls, state: DesiredState, previous: DesiredState | None = None) -> "Layer":
        return cls(state.release, state.down, state.skip, previous=previous)


LayerChanges = Mapping[str, Layer | None]
"""By key. None ends a layer."""


def with_changes(layers: Mapping[str, Layer], changes: LayerChanges) -> dict[str, Layer]:
    return {key: layer for key, layer in {**layers, **changes}.items() if layer}


@dataclass(frozen=True)
class Claim:
    """What an operation changes or occupies. Two whose claims do not meet run together."""

    nodes: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()
    """Those whose release it changes."""
    shared_layers: tuple[str, ...] = ()
    """Those in which it only stops or starts workloads."""
    only_stops: bool = False
    """It starts nothing, so a job on its nodes does not mind it."""

    def meets(self, other: "Claim") -> str | None:
        """Name something that both need."""
        layers = [key for key in self.layers if key in (*other.layers, *other.shared_layers)]
        layers += [key for key in self.shared_layers if key in other.layers]
        common = [
            *(node for node in self.nodes if node in other.nodes),
            *("the active profile" if key == PROFILE else key.rpartition(":")[2] for key in layers),
            *(name for name in self.workloads if name in other.workloads),
        ]
        return next(iter(common), None)


@dataclass(frozen=True)
class Options:
    skip: tuple[str, ...] = ()
    drain: bool = True
    revert: bool = True
    take_over: bool = False
    replace: tuple[int, ...] = ()
    """Launches to stop even though they match the goal."""
    only: tuple[str, ...] | None = None
    """The workloads that it may start and stop. The others are supervision's to mend."""
    empty_cache: bool = False


@dataclass(frozen=True)
class JobSettings:
    """What `run` was given, but for its lines."""

    profile: str = ""
    command: tuple[str, ...] = ()
    set: tuple[str, ...] = ()
    lines: int = 0
    ends: float | None = None
    """When what it displaces must serve again, on the steady clock."""
    item_timeout: float | None = None
    retries: int = 0
    fetch: str | None = None
    to: str | None = None
    retry_of: int | None = None
    first: int | None = None
    """The job that a chain of retries began with."""
    name: str | None = None
    """That job's `${job_id}`."""


@dataclass
class Operation:
    kind: OperationKind
    options: Options = Options()
    id: int = 0
    phase: OperationPhase = OperationPhase.CHECKING
    origin: Origin = Origin.USER
    headline: str = ""
    accepted: bool = False
    """It has passed its checks, or has been queued."""
    began: float = 0.0
    """On the wall clock, as is `ended`."""
    ended: float | None = None
    request: dict[str, Any] | None = None
    """Of a command that is queued or fetches, until its turn has come and its checks have passed."""
    claim: Claim = Claim()
    layers: dict[str, Layer | None] = field(default_factory=dict)
    """What it changes the layers to. It is empty for an operation that was refused."""
    before: dict[str, Layer | None] = field(default_factory=dict)
    """What it changes them back to if it fails, or when its job is done."""
    own: tuple[str, ...] = ()
    """The layers that it is about. What fails in another is no reason to go back."""
    can_revert: bool = False
    cancel_requested: bool = False
    failure: str | None = None
    outcome: Outcome | None = None
    exit: int | None = None
    error: str | None = None
    result: dict[str, Any] | None = None
    job: JobSettings | None = None

    @property
    def has_way_back(self) -> bool:
        """Return True if a failure or a cancel may go back to what ran before, which `down` and `restart` never do."""
        return self.can_revert and self.kind not in (OperationKind.DOWN, OperationKind.RESTART)

    @property
    def automatic(self) -> bool:
        return self.origin is not Origin.USER


@dataclass(frozen=True)
class Budget:
    """A group's unattended relaunches."""

    spent: tuple[float, ...] = ()
    free: bool = False
    returning: bool = False
    """It has yet to be started since it became wanted, which costs nothing."""
    halted: str | None = None
    """Why nothing more is tried."""
    halted_at: float = 0.0


@dataclass(frozen=True)
class Machine:
    """What a node's name stands for."""

    destination: str
    id: str | None = None
    """None until it has answered there."""


@dataclass(frozen=True)
class Displaced:
    """An owner's service that sparkctl has stopped and must start again."""

    node: str
    service: Service
    workload: str | None = field(default=None, compare=False)
    """Set if it was stopped for room, and so comes back even if no profile has it any more."""


@dataclass(slots=True)
class JobItem:
    number: int
    text: str
    node: str | None = None
    state: ItemState = ItemState.WAITING
    outcome: str | None = None
    attempts: int = 0
    retries: int = 0
    """Those of `--retries` that it has used. A try on a sick node uses none."""
    failed_on: tuple[str, ...] = ()
    began: float | None = None
    """On the wall clock."""
    seconds: float | None = None
    files: tuple[str, ...] = ()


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
    role: str = PROFILE
    replaced_by: int | None = None
    """The release that a rollback from this one went to."""
    set: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def known_good(self) -> bool:
        return self.mark is Mark.GOOD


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
    lost_rails: dict[str, str] = field(default_factory=dict)
    gpu_faults: dict[str, str] = field(default_factory=dict)
    """Like `lost_rails`, a sentence for each node on which it has happened since the start."""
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
    item: int | None = None
    """The item of a job that it stands for."""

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

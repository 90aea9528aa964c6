"""What runs now. Sizes are in bytes, durations in seconds, and moments in Unix time."""

from dataclasses import dataclass
from enum import StrEnum, auto

from sparkctl.api.incidents import IncidentSummary
from sparkctl.api.operations import Operation
from sparkctl.api.problems import Problem
from sparkctl.states import State


class Reachability(StrEnum):
    UP = auto()
    UNREACHABLE = auto()


@dataclass(frozen=True)
class Rank:
    rank: int
    node: str
    state: State


@dataclass(frozen=True)
class Start:
    """How far a start has got."""

    phase: str
    fraction: float | None
    phase_seconds: float
    seconds: float
    seconds_left: float | None
    last_seconds: float | None
    """How long the last start like it took."""
    empty_cache: bool


@dataclass(frozen=True)
class Workload:
    name: str
    state: State
    endpoint: str | None
    endpoints: tuple[str, ...]
    kv_tokens: int | None
    ranks: tuple[Rank, ...]
    reasons: tuple[str, ...]
    """Why it is not ready."""
    layer: str | None
    """The name of the layer that wants it."""
    displaced_by: str | None
    """The profile that it has stopped for."""
    base: bool
    external: bool
    """It is the owner's own service, which sparkctl does not launch."""
    from_kept_copy: bool
    start: Start | None


@dataclass(frozen=True)
class GuardAction:
    time: float
    message: str


@dataclass(frozen=True)
class Node:
    name: str
    state: Reachability
    reason: str | None
    """Why it is unreachable."""
    memory_available: int | None
    memory_total: int | None
    memory_free: int | None
    memory_cache: int | None
    guard: bool | None
    """Its memory guard is running."""
    guard_action: GuardAction | None


@dataclass(frozen=True)
class Lease:
    back_to: str | None
    ends: float | None
    seconds: float | None
    until_idle: float | None
    idle_for: float | None


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    """`job`, `fallback`, `profile`, `added` or `base`."""
    profile: str
    release: int
    known_good: bool
    down: tuple[str, ...]
    lease: Lease | None
    set: tuple[str, ...] = ()
    """What `--set` changed, if the release is a trial."""
    set_in_file: bool = False
    """The profile's file now has the trial's settings too, as after `releases keep`."""


@dataclass(frozen=True)
class Fallback:
    profile: str
    """The profile that serves in place of the active one."""
    reason: str
    since: float


@dataclass(frozen=True)
class RunningItem:
    number: int
    item: str
    """The start of its text."""
    node: str
    seconds: float


@dataclass(frozen=True)
class Job:
    """How far a job has got."""

    waiting: int
    running: int
    done: int
    failed: int
    per_minute: float | None
    id: int = 0
    profile: str = ""
    seconds_left: float | None = None
    """For all of its items, at the rate so far."""
    stops: float | None = None
    """When its deadline stops the items."""
    items: tuple[RunningItem, ...] = ()


@dataclass(frozen=True)
class GatewayClient:
    name: str
    open: int
    held: int
    total: int
    refused: int
    last: float


@dataclass(frozen=True)
class Gateway:
    state: str
    """`up` or `down`."""
    url: str | None
    open: int | None
    held: int | None
    total: int | None
    refused: int | None
    clients: tuple[GatewayClient, ...] | None


@dataclass(frozen=True, kw_only=True)
class Status:
    profile: str | None
    state: State
    release: int | None
    known_good: bool
    marked_bad: bool
    rejected: int | None
    """The bad release that the profile's file would launch again."""
    operation: str | None
    """The kind of the oldest operation that is changing what runs."""
    operations: tuple[Operation, ...]
    """All that run or are queued."""
    paused: bool
    lease: Lease | None
    fallback: Fallback | None
    job: Job | None
    """The first of `jobs`."""
    jobs: tuple[Job, ...]
    layers: tuple[Layer, ...]
    workloads: tuple[Workload, ...]
    nodes: tuple[Node, ...]
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    """Causes come before their effects."""
    incidents: tuple[IncidentSummary, ...] = ()
    """Those of the last day, newest first."""
    gateway: Gateway | None = None
    survival: str | None = None
    """Why the daemon would not outlast a logout or a reboot."""

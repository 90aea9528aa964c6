"""Incidents: the times when something that was wanted did not serve. Times are seconds since 1970."""

from dataclasses import dataclass
from enum import auto

from sparkctl.api.fields import MAX_ID, MAX_TIME, OpenEnum, limited


class IncidentCause(OpenEnum):
    EXIT = auto()
    OOM_KILL = "oom-kill"
    GUARD = auto()
    GPU_FAULT = "gpu-fault"
    HANG = auto()
    FREEZE = auto()
    REBOOT = auto()
    RAIL = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class IncidentsQuery:
    since: float | None = limited(None, ge=0, le=MAX_TIME)
    """Without it, 24 hours before `until`."""
    until: float | None = limited(None, ge=0, le=MAX_TIME)


@dataclass(frozen=True)
class IncidentQuery:
    incident: int = limited(ge=0, le=MAX_ID)


@dataclass(frozen=True)
class IncidentSummary:
    id: int
    time: float
    ended: float | None
    workload: str
    node: str | None
    """Where the first cause was. It is null when that is not known."""
    cause: IncidentCause
    summary: str


@dataclass(frozen=True)
class Growth:
    pid: int
    name: str
    workload: str | None
    """Empty for a process that is not sparkctl's, and null where that is not known."""
    bytes: int
    seconds: float


@dataclass(frozen=True)
class KernelLine:
    time: float
    text: str


@dataclass(frozen=True)
class IncidentAction:
    """An event that belongs to the incident."""

    time: float
    kind: str
    node: str | None
    message: str


@dataclass(frozen=True)
class Incident(IncidentSummary):
    generation: int
    rank: int | None
    served_again: bool
    """False for one that has not ended, and for one that ended because the workload was no longer wanted."""
    provisional: bool
    """One of its nodes has yet to answer, and may then show another cause."""
    followed: tuple[str, ...]
    """What came of the first cause on the other ranks."""
    memory: tuple[tuple[float, ...], ...]
    """Pairs of a time and the least available bytes on `node`, over the ten minutes before."""
    grew: Growth | None
    kernel: tuple[KernelLine, ...]
    last_lines: tuple[str, ...]
    lost_requests: dict[str, int] | None
    """By client. It is null if the gateway has no record of that time."""
    actions: tuple[IncidentAction, ...]
    unknown: tuple[str, ...]
    """What could not be found out."""
    advice: str


@dataclass(frozen=True)
class Incidents:
    incidents: tuple[Incident, ...]
    """Newest first."""


@dataclass(frozen=True)
class RecordedProcess:
    pid: int
    name: str
    memory: int
    grown: int
    """Within the minute before."""
    workload: str | None


@dataclass(frozen=True)
class MemoryReading:
    time: float
    available: int
    free: int
    cache: int
    pressure: float | None
    processes: tuple[RecordedProcess, ...]


@dataclass(frozen=True)
class GpuReading:
    time: float
    clock_mhz: int | None
    watts: float | None
    utilization: int | None
    celsius: int | None
    error: str | None


@dataclass(frozen=True)
class NodeEvidence:
    """One rank and its node."""

    node: str
    rank: int
    ending: str | None
    """How the rank ended, unless it was still running or could not be seen."""
    ended: float | None
    silent: str | None
    """Why the node could not be asked."""
    booted: float | None
    """When it booted, if that was after the launch."""
    rails: tuple[str, ...] | None
    lost_rails: tuple[str, ...]
    disk_free: int | None
    memory: tuple[MemoryReading, ...]
    gpu: tuple[GpuReading, ...]
    kernel: tuple[KernelLine, ...]
    kernel_error: str | None
    lines: tuple[str, ...]


@dataclass(frozen=True)
class IncidentDetails(Incident):
    evidence: tuple[NodeEvidence, ...]

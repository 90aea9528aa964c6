"""Incidents and their evidence. Every time in them is by the controller's wall clock."""

from dataclasses import dataclass
from enum import StrEnum

from sparkctl.wire.recording import Entry, KernelLine, ProcessSize


class Cause(StrEnum):
    EXIT = "exit"
    OOM_KILL = "oom-kill"
    GUARD = "guard"
    GPU_FAULT = "gpu-fault"
    HANG = "hang"
    FREEZE = "freeze"
    REBOOT = "reboot"
    RAIL = "rail"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class RankEvidence:
    rank: int
    node: str
    ending: str | None = None
    """Such as "exited with code 1". It is None for a rank that was not seen to end."""
    exit_code: int | None = None
    ended: float | None = None
    evicted: bool = False
    lines: tuple[str, ...] = ()


@dataclass(frozen=True)
class NodeEvidence:
    node: str
    silent: str | None = None
    """Why it could not be asked."""
    last_heard: float | None = None
    """For a node that is silent, has booted again or has stood still: its last sign of life before that."""
    boot_id: str | None = None
    booted: float | None = None
    """When it booted, if that was after the launch."""
    shut_down: bool | None = None
    stood_still: float | None = None
    """For how many seconds its own recording stops, within one boot."""
    lost_rails: tuple[str, ...] = ()
    stopped: tuple[ProcessSize, ...] = ()
    kernel: tuple[KernelLine, ...] = ()
    kernel_error: str | None = None
    entries: tuple[Entry, ...] = ()
    by_watchdog: bool = False
    power_cut: float | None = None
    """When sparkctl switched its plug off, if that came before this boot."""


@dataclass(frozen=True)
class Evidence:
    engine: str
    ready: float
    noticed: float
    ranks: tuple[RankEvidence, ...]
    nodes: tuple[NodeEvidence, ...]
    hung: str | None = None
    """Supervision's verdict."""
    hung_since: float | None = None

    def of(self, node: str) -> NodeEvidence:
        return next(one for one in self.nodes if one.node == node)


@dataclass(frozen=True)
class Growth:
    pid: int
    name: str
    workload: str | None
    """Empty for a process that is not sparkctl's, and None where that is not known."""
    bytes: int
    seconds: float


@dataclass(frozen=True)
class Explanation:
    time: float
    cause: Cause
    node: str | None
    summary: str
    advice: str
    rank: int | None = None
    followed: tuple[str, ...] = ()
    """What came of the first cause on the other ranks."""
    unknown: tuple[str, ...] = ()
    """What could not be found out."""
    memory: tuple[tuple[float, int], ...] = ()
    """The least available memory on the node, for each short stretch of the time before."""
    grew: Growth | None = None
    kernel: tuple[KernelLine, ...] = ()
    last_lines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Action:
    time: float
    kind: str
    node: str | None
    message: str


@dataclass
class Incident:
    id: int
    workload: str
    group: str
    generation: int
    ready: float
    """When that generation had begun to serve."""
    explanation: Explanation
    last_event: int = 0
    actions: tuple[Action, ...] = ()
    ended: float | None = None
    served_again: bool = False
    is_provisional: bool = False
    """One of its nodes has yet to answer."""

    def lasted_into(self, since: float, until: float = float("inf")) -> bool:
        return (self.ended or since) >= since and self.explanation.time <= until

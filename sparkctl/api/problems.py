"""What is wrong, and what to do about it."""

from dataclasses import dataclass
from enum import StrEnum, auto

from sparkctl.api.fields import OpenEnum


class Severity(StrEnum):
    FAIL = auto()
    WARN = auto()


class ProblemCode(OpenEnum):
    NODE_UNREACHABLE = auto()
    WORKLOAD_FAILED = auto()
    WORKLOAD_DEGRADED = auto()
    WORKLOAD_NOT_READY = auto()
    KEPT_COPY = auto()
    FALLBACK = auto()
    GUARD_ACTED = auto()
    # These are also the status's `notes`.
    CONFIG_INVALID = auto()
    RENAMING_WAITS = auto()
    DAEMON = auto()
    """A part of the daemon's own work, such as the gateway or a notification. Its message has the next step."""
    OTHER_CONTROLLER = auto()
    DATABASE_GONE = auto()
    LEASE_OVERDUE = auto()
    SECRET_MISSING = auto()
    FILE_INVALID = auto()
    FILE_CHANGED = auto()
    FILE_REJECTED = auto()
    # Only a snapshot has these.
    GPU_CLOCK = auto()
    GPU_UNREADABLE = auto()
    RAILS_MISSING = auto()


@dataclass(frozen=True)
class Problem:
    code: ProblemCode
    level: Severity
    messages: tuple[str, ...]
    """One for each node or reason. Where room is short, the first stands for the rest."""
    remedy: str | None = None
    workload: str | None = None
    nodes: tuple[str, ...] = ()

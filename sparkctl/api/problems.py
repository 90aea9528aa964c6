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
    NOTE = auto()
    """One of `notes`, whose own sentence has its next step."""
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

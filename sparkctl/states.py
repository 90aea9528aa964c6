"""The states that `status` reports for a profile, a workload or a rank, and how an operation ends."""

from enum import StrEnum, auto


class State(StrEnum):
    """The worst comes first."""

    FAILED = auto()
    UNKNOWN = auto()
    STARTING = auto()
    STOPPING = auto()
    DEGRADED = auto()
    READY = auto()
    STOPPED = auto()


class Outcome(StrEnum):
    SUCCEEDED = auto()
    REFUSED = auto()
    """Nothing was changed."""
    FAILED = auto()
    REVERTED = auto()
    """It failed, and what ran before is serving again."""
    CANCELLED = auto()

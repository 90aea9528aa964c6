"""The states that `status` reports for a profile, a workload or a rank."""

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

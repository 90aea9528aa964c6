"""The kinds of event. Their values are stored, and shown by `events`, so none may change."""

from enum import StrEnum, auto


class EventKind(StrEnum):
    # Operations and releases
    OPERATION = auto()
    REFUSED = auto()
    REVERT = auto()
    RETURN = auto()
    TAKE_OVER = "take-over"
    MARKED = auto()
    KNOWN_GOOD = "known-good"
    ROLLING_BACK = "rolling-back"
    ROLLED_BACK = "rolled-back"
    JOB_DONE = "job-done"
    JOB_FAILED = "job-failed"
    # Stopping
    DRAINING = auto()
    STOPPING = auto()
    KILLED = auto()
    STOPPED = auto()
    DISPLACED = auto()
    RESTORED = auto()
    UNLOADED = auto()
    MEMORY = auto()
    # Starting
    MODS = auto()
    TUNED = auto()
    CACHE = auto()
    KERNEL_CACHE = "kernel-cache"
    ROCE = auto()
    STARTING = auto()
    ADOPTED = auto()
    RETRY = auto()
    FAILED = auto()
    READY = auto()
    ADVICE = auto()
    # Supervision
    DEGRADED = auto()
    CLEARED = auto()
    SLOW = auto()
    WAITING = auto()
    RECOVERING = auto()
    RECOVERED = auto()
    PAUSED = auto()
    RESUMED = auto()
    # Nodes
    UNREACHABLE = auto()
    REACHABLE = auto()
    REBOOTED = auto()
    RENAMED = auto()
    GUARD = auto()
    # Power
    POWER = auto()
    POWER_CUT = "power-cut"
    POWER_SPARED = "power-spared"
    POWER_HELD = "power-held"
    POWER_BACK = "power-back"
    POWER_FAILED = "power-failed"
    WITNESS = auto()
    # The rest
    TESTING = auto()
    TESTED = auto()
    BENCH = auto()
    COMPARED = auto()
    COMPARED_IN_PART = "compared-in-part"
    PRUNING = auto()
    PRUNED = auto()
    GATEWAY = auto()
    WARNING = auto()

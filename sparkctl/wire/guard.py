"""What the memory guard is told, and what it records."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class GuardSettings:
    """Thresholds are bytes of available memory, and None is the guard's own default."""

    warn: int | None = None
    act: int | None = None
    watch: bool = False
    """Only report."""
    classes: dict[str, str] = field(default_factory=dict)
    """Each workload's class, which can change while it runs. One that is not here is `primary`."""


@dataclass(frozen=True)
class Sample:
    time: float
    available: int
    free: int
    cached: int


@dataclass(frozen=True)
class GuardRecord:
    time: float
    action: str
    """`warn`, `drop-caches`, `unload` or `stop`."""
    message: str
    workload: str | None = None
    samples: tuple[Sample, ...] = ()

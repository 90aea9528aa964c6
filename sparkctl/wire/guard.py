"""What the memory guard is told, and what it records."""

from dataclasses import dataclass, field

GIB = 2**30
ACT = 3 * GIB
WARN_MARGIN = 1 * GIB
# Servers have run for weeks with 1.5 GiB available.
FLOOR = 5 * GIB // 4


@dataclass(frozen=True)
class GuardSettings:
    """Thresholds are bytes of available memory, and None is the guard's own default."""

    warn: int | None = None
    act: int | None = None
    watch: bool = False
    """Only report."""
    classes: dict[str, str] = field(default_factory=dict)
    """Each workload's class, which can change while it runs. One that is not here is `primary`."""


def thresholds(settings: GuardSettings) -> tuple[int, int]:
    """`warn` and `act`. A default gives way to the one that the owner has set."""
    act = min(ACT, settings.warn or ACT) if settings.act is None else settings.act
    return act + WARN_MARGIN if settings.warn is None else settings.warn, act


def floor_of(act: int) -> int:
    """Down to this, a server that holds steady runs on. An owner who raises `act` means it as a hard limit."""
    return act if act > ACT else act * FLOOR // ACT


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


@dataclass(frozen=True)
class CacheDrop:
    method: str
    """`helper`, `sudo`, `evict`, or `none` when there was neither root nor a weight file."""
    freed: int
    files: int = 0

    @property
    def as_root(self) -> bool:
        return self.method in ("helper", "sudo")

    def describe(self) -> str:
        freed = f"which freed {self.freed / GIB:.1f} GiB"
        if self.as_root:
            return (
                f"dropped the page cache with {'the helper' if self.method == 'helper' else 'sudo'}, {freed}"
            )
        if self.files:
            return (
                f"no passwordless sudo, so evicted {self.files} weight file(s) from the page cache, {freed}"
            )
        return "page cache not dropped: no passwordless sudo, and no weight files to evict"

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
        freed = f"which freed {self.freed / 2**30:.1f} GiB"
        if self.as_root:
            return (
                f"dropped the page cache with {'the helper' if self.method == 'helper' else 'sudo'}, {freed}"
            )
        if self.files:
            return (
                f"no passwordless sudo, so evicted {self.files} weight file(s) from the page cache, {freed}"
            )
        return "page cache not dropped: no passwordless sudo, and no weight files to evict"

"""`test` and `bench`."""

from dataclasses import dataclass

from sparkctl.api.benches import ComparedBench
from sparkctl.api.fields import limited
from sparkctl.api.operations import Progress

MAX_CONCURRENCY = 256


@dataclass(frozen=True)
class TestRequest:
    workload: str | None = None
    """Without it, the primary model."""
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    direct: bool = False
    """Ask the engine itself, and not through the gateway."""


@dataclass(frozen=True)
class CheckResult:
    check: str
    level: str
    message: str
    remedy: str | None
    seconds: float


@dataclass(frozen=True)
class TestReport:
    ok: bool
    workload: str
    release: int
    checks: tuple[CheckResult, ...]
    endpoint: str
    gateway: bool


@dataclass(frozen=True, kw_only=True)
class TestProgress(Progress):
    doing: str | None = None
    result: TestReport | None = None


@dataclass(frozen=True)
class BenchRequest:
    workload: str | None = None
    concurrency: tuple[int, ...] = (1, 4, 8, 16)
    runs: int = limited(3, ge=1, le=100)
    tokens: int = limited(256, ge=8, le=100_000)
    no_slower_than: float | None = limited(None, ge=0, lt=100)
    """A percentage."""

    def __post_init__(self) -> None:
        if not self.concurrency or not all(1 <= count <= MAX_CONCURRENCY for count in self.concurrency):
            raise ValueError(f"`concurrency` must list numbers from 1 to {MAX_CONCURRENCY}")


@dataclass(frozen=True)
class BenchReport(ComparedBench):
    ok: bool
    no_slower_than: float | None


@dataclass(frozen=True, kw_only=True)
class BenchProgress(Progress):
    doing: str | None = None
    result: BenchReport | None = None

"""`test` and `bench`."""

from dataclasses import dataclass

from sparkctl.api.benches import ComparedBench
from sparkctl.api.fields import MAX_ID, limited
from sparkctl.api.operations import Progress

MAX_CONCURRENCY = 256
MAX_RUNS = 100
MIN_TOKENS, MAX_TOKENS = 8, 100_000
MAX_CONTEXT = 2**21


def check_sizes(concurrency: tuple[int, ...] | None, context: tuple[int, ...] | None) -> None:
    if concurrency == () or not all(1 <= count <= MAX_CONCURRENCY for count in concurrency or ()):
        raise ValueError(f"`concurrency` must list numbers from 1 to {MAX_CONCURRENCY}")
    if context == () or not all(0 <= size <= MAX_CONTEXT for size in context or ()):
        raise ValueError(f"`context` must list numbers from 0 to {MAX_CONTEXT}")


@dataclass(frozen=True)
class TestRequest:
    workload: str | None = None
    """Without it, the primary model."""
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    direct: bool = False
    """Ask the engine itself, and not through the gateway."""
    effort: tuple[str, ...] = ()
    """Ask each question at each of these efforts."""


@dataclass(frozen=True)
class CheckResult:
    check: str
    level: str
    message: str
    remedy: str | None
    seconds: float
    effort: str | None = None
    right: int | None = None
    """Of a question: how many of the `asked` replies were right."""
    asked: int | None = None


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
    """What is left out is as the suite has it."""

    workload: str | None = None
    concurrency: tuple[int, ...] | None = None
    runs: int | None = limited(None, ge=1, le=MAX_RUNS)
    tokens: int | None = limited(None, ge=MIN_TOKENS, le=MAX_TOKENS)
    no_slower_than: float | None = limited(None, ge=0, lt=100)
    """A percentage."""
    context: tuple[int, ...] | None = None
    against: int | None = limited(None, ge=1, le=MAX_ID)
    """The release to compare with."""
    exclusive: bool = False
    """Have the gateway hold the other clients."""

    def __post_init__(self) -> None:
        check_sizes(self.concurrency, self.context)


@dataclass(frozen=True)
class BenchReport(ComparedBench):
    """That of the first size of context."""

    ok: bool
    no_slower_than: float | None
    other_contexts: tuple[ComparedBench, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BenchProgress(Progress):
    doing: str | None = None
    result: BenchReport | None = None

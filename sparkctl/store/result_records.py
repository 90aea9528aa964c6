"""The stored records of what `test` and `bench` found."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class CheckOutcome:
    """The result of one check of `test`."""

    check: str
    level: str
    """`ok`, `fail` or `unknown`."""
    message: str
    remedy: str | None = None
    again: bool = False
    """Supervision got no answer, and has one more try."""
    effort: str | None = None
    """The effort that the suite or `--effort` had a question asked at."""
    right: int | None = None
    asked: int | None = None
    time: float | None = field(default=None, compare=False)

    @property
    def key(self) -> str:
        return f"{self.check}@{self.effort}" if self.effort else self.check


@dataclass(frozen=True)
class BenchRun:
    """One run of `bench`: some requests, sent at once."""

    concurrency: int
    tokens: int
    seconds: float
    first_token_seconds: float
    spoiled: str | None = None
    prompt_tokens: int | None = None

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds


@dataclass(frozen=True)
class GpuUnderLoad:
    node: str
    driver: str | None
    clock_mhz: int | None


@dataclass(frozen=True)
class Bench:
    release: int
    workload: str
    time: float
    max_tokens: int
    runs: tuple[BenchRun, ...]
    nodes: tuple[GpuUnderLoad, ...]
    watched: bool = True
    """The engine's open requests could be counted in every run."""
    too_slow: bool = False
    """It missed its `--no-slower-than`."""
    id: int = 0
    context: int = 0
    prompts: str | None = None
    """A digest of the suite's prompts, or None for the built-in ones."""
    exclusive: bool = False
    prefills: tuple[BenchRun, ...] = ()
    """Lone requests with a context that no cache had seen."""
    runs_wanted: int | None = None
    """At each number of requests. It is None for a bench of sparkctl 0.1, which repeated no run."""

    @property
    def method(self) -> tuple[int, int, str | None]:
        """Two benches can be compared only if this is equal."""
        return self.max_tokens, self.context, self.prompts

    def has_enough(self, runs: Sequence[BenchRun]) -> bool:
        """Return True if more than half of the runs that were wanted of one kind came out clean."""
        return 2 * sum(not run.spoiled for run in runs) > (self.runs_wanted or 0)

    @property
    def spoiled(self) -> bool:
        """Return True if it has too few clean runs for a verdict."""
        if self.runs_wanted is None:
            return any(run.spoiled for run in self.runs)
        counts = {run.concurrency for run in self.runs}
        kinds = [[run for run in self.runs if run.concurrency == count] for count in counts]
        return not all(map(self.has_enough, filter(None, [*kinds, self.prefills])))

    @property
    def is_sound(self) -> bool:
        """Return True if later benches may be compared with this one."""
        return not self.spoiled and not self.too_slow

"""The speeds that `bench` has measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BenchRun:
    concurrency: int
    tokens: int
    seconds: float
    first_token_seconds: float
    spoiled: str | None
    """Why it does not count."""
    prompt_tokens: int | None = None


@dataclass(frozen=True)
class GpuUnderLoad:
    node: str
    driver: str | None
    clock_mhz: int | None


@dataclass(frozen=True)
class BenchLevel:
    """The medians of the runs at one number of requests."""

    concurrency: int
    tokens_per_second: float | None
    spread_percent: float | None
    first_token_seconds: float | None
    change_percent: float | None = None
    """Against the baseline."""
    noise: bool | None = None
    """The change is within the spread."""


@dataclass(frozen=True)
class Bench:
    id: int
    release: int
    profile: str
    known_good: bool
    workload: str
    time: float
    max_tokens: int
    runs: tuple[BenchRun, ...]
    levels: tuple[BenchLevel, ...]
    nodes: tuple[GpuUnderLoad, ...]
    watched: bool
    """The engine's open requests could be counted in every run."""
    spoiled: bool
    """It has too few clean runs for a verdict."""
    too_slow: bool
    context: int
    prompts: str | None
    """A digest of the suite's prompts, or null for the built-in ones."""
    exclusive: bool
    runs_wanted: int | None
    prefills: tuple[BenchRun, ...]
    prefill_tokens_per_second: float | None


@dataclass(frozen=True)
class ComparedBench(Bench):
    baseline: Bench | None

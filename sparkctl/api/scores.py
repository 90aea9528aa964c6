"""The rows of `compare` and of the scoreboard."""

from dataclasses import dataclass

from sparkctl.api.benches import GpuUnderLoad


@dataclass(frozen=True)
class Speed:
    concurrency: int
    tokens_per_second: float | None
    context: int
    spread_percent: float | None
    first_token_seconds: float | None
    change_percent: float | None = None
    """In a comparison: against its first measured row, or the release of `--against`."""
    noise: bool | None = None
    """The change is within the spread of the runs, or within the drift."""


@dataclass(frozen=True)
class Prefill:
    context: int
    tokens_per_second: float | None


@dataclass(frozen=True)
class Check:
    name: str
    verdict: str
    """`ok`, `fail` or `unknown`."""
    message: str
    effort: str | None
    right: int | None
    asked: int | None


@dataclass(frozen=True)
class SideLoad:
    seconds: float
    exit: int | None
    """Null if it was ended at its time limit."""
    last_line: str
    tokens_per_second: float | None
    """Of one request at a time beside it."""


@dataclass(frozen=True)
class Row:
    release: int | None
    """Null for a row that was refused before it was launched."""
    profile: str
    set: tuple[str, ...]
    error: str | None
    start_seconds: float | None
    kv_tokens: int | None
    lowest_available: int | None
    """In bytes, on the node `lowest_node`."""
    speeds: tuple[Speed, ...]
    checks: tuple[Check, ...]
    prefill: tuple[Prefill, ...]
    lowest_node: str | None
    guard: tuple[str, ...]
    """What the memory guard did."""
    side_load: SideLoad | None
    time: float
    workload: str | None
    nodes: tuple[GpuUnderLoad, ...]
    method: str | None
    notes: tuple[str, ...]
    operation: int | None
    """The `compare` that measured it."""
    again: bool
    """It is the measurement with which a `compare` ends, to show drift."""
    too_slow: bool = False


@dataclass(frozen=True)
class Scoreboard:
    rows: tuple[Row, ...]


@dataclass(frozen=True)
class Compared(Scoreboard):
    """The result of a `compare` operation."""

    drift: Row | None
    against: int | None
    """The release that the changes are against."""


@dataclass(frozen=True)
class PlannedRow:
    release: int | None
    profile: str
    set: tuple[str, ...]
    error: str | None
    """Why the checks would refuse it."""
    warnings: tuple[str, ...]
    seconds: float


@dataclass(frozen=True)
class ComparisonPlan:
    ok: bool
    rows: tuple[PlannedRow, ...]
    seconds: float
    """An estimate of the whole, with the second measurement of the first row and the way back."""
    guessed: bool
    """Some of it rests on no earlier start or measurement."""
    method: str
    returns_to: int | None

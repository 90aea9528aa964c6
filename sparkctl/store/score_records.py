"""The stored records of the scoreboard and of `compare`."""

from dataclasses import dataclass

from sparkctl.store.result_records import Bench, CheckOutcome, GpuUnderLoad


@dataclass(frozen=True)
class Method:
    """How speed is measured: the options of `bench`, with the suite's values for those that were not given."""

    concurrency: tuple[int, ...]
    contexts: tuple[int, ...]
    runs: int
    tokens: int
    prompts: tuple[str, ...] = ()
    exclusive: bool = False


@dataclass(frozen=True)
class SideLoad:
    """What happened while the command of `--while` ran."""

    seconds: float
    exit: int | None
    """None if it was ended at its time limit."""
    last_line: str = ""
    tokens_per_second: float | None = None
    """Of one request at a time."""


@dataclass
class Score:
    """What was found of one build. It stands alone, since its release may be forgotten."""

    profile: str
    time: float
    set: tuple[str, ...] = ()
    release: int | None = None
    workload: str | None = None
    operation: int | None = None
    """The `compare` that it is a row of."""
    repeats: int | None = None
    """The position of the earlier row that it measures again."""
    error: str | None = None
    start_seconds: float | None = None
    kv_tokens: int | None = None
    lowest_available: int | None = None
    lowest_node: str | None = None
    guard: tuple[str, ...] = ()
    side_load: SideLoad | None = None
    checks: tuple[CheckOutcome, ...] = ()
    benches: tuple[Bench, ...] = ()
    """One for each size of context."""
    measure_seconds: float | None = None
    """From ready to the row's end."""

    def note_available(self, node: str | None, available: int) -> None:
        if self.lowest_available is None or available < self.lowest_available:
            self.lowest_available, self.lowest_node = available, node

    @property
    def nodes(self) -> tuple[GpuUnderLoad, ...]:
        return self.benches[0].nodes if self.benches else ()


@dataclass(frozen=True)
class PlannedRow:
    profile: str
    set: tuple[str, ...] = ()
    release: int | None = None
    """A stored release, which is launched as it is."""
    body: str | None = None
    """Or else the profile as it was read at the start, so that an edit during the night changes no row."""
    fallback: str | None = None
    repeats: int | None = None


@dataclass
class Comparison:
    rows: tuple[PlannedRow, ...]
    method: Method
    suite: str
    """As JSON."""
    request: str
    """As JSON."""
    begun: tuple[int, ...] = ()
    """The position of a row, once for each time that it was begun."""
    side_load: tuple[float, ...] = ()
    """The process id and the start time of the command that runs, for the next daemon to end."""

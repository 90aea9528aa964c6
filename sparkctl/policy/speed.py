"""What a bench's runs come to, and which earlier bench it is set beside."""

import itertools
import statistics
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sparkctl.store.records import Bench


class Level(NamedTuple):
    """The runs at one number of requests. Its figures are medians of those that were not spoiled."""

    concurrency: int
    tokens_per_second: float | None = None
    spread_percent: float | None = None
    """From the slowest run to the fastest."""
    first_token_seconds: float | None = None


def levels(bench: Bench) -> dict[int, Level]:
    found = {}
    for concurrency in sorted({run.concurrency for run in bench.runs}):
        found[concurrency] = Level(concurrency)
        if clean := [run for run in bench.runs if run.concurrency == concurrency and not run.spoiled]:
            speeds = [run.tokens_per_second for run in clean]
            middle = statistics.median(speeds)
            spread = round(100 * (max(speeds) - min(speeds)) / middle, 1) if len(clean) > 1 else None
            first_token = statistics.median(run.first_token_seconds for run in clean)
            found[concurrency] = Level(concurrency, round(middle, 2), spread, round(first_token, 4))
    return found


def changes(before: Bench | None, after: Bench) -> dict[int, float]:
    """In percent, at each number of requests that both have a figure for."""
    old = levels(before) if before else {}
    return {
        concurrency: 100 * (level.tokens_per_second / then - 1)
        for concurrency, level in levels(after).items()
        if level.tokens_per_second and (then := old.get(concurrency, Level(0)).tokens_per_second)
    }


def comparable(candidates: Iterable[Bench], tokens: int, concurrency: Collection[int]) -> Bench | None:
    """Of the first release that was measured in the same way, the first bench with the most levels in common."""

    def shared(bench: Bench) -> int:
        return len({run.concurrency for run in bench.runs if not run.spoiled} & set(concurrency))

    alike = (bench for bench in candidates if bench.max_tokens == tokens and shared(bench))
    for _, of_one_release in itertools.groupby(alike, key=lambda bench: bench.release):
        return max(of_one_release, key=shared)
    return None

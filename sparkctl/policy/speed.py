"""What a bench's runs come to, and which earlier bench it is set beside."""

import hashlib
import itertools
import json
import statistics
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sparkctl.store.result_records import Bench
from sparkctl.units import show_count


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
        if bench.has_enough(runs := [run for run in bench.runs if run.concurrency == concurrency]):
            clean = [run for run in runs if not run.spoiled]
            speeds = [run.tokens_per_second for run in clean]
            middle = statistics.median(speeds)
            spread = round(100 * (max(speeds) - min(speeds)) / middle, 1) if len(clean) > 1 else None
            first_token = statistics.median(run.first_token_seconds for run in clean)
            found[concurrency] = Level(concurrency, round(middle, 2), spread, round(first_token, 4))
    return found


def changes(before: Bench | None, after: Bench) -> dict[int, float]:
    """Return the changes in percent, at each number of requests that both have a figure for."""
    old = levels(before) if before else {}
    return {
        concurrency: 100 * (level.tokens_per_second / then - 1)
        for concurrency, level in levels(after).items()
        if level.tokens_per_second and (then := old.get(concurrency, Level(0)).tokens_per_second)
    }


def prompts_digest(prompts: Sequence[str]) -> str | None:
    return hashlib.sha256(json.dumps(prompts).encode()).hexdigest()[:8] if prompts else None


def describe_method(
    runs: int, tokens: int, contexts: Sequence[int], prompts: str | None, exclusive: bool
) -> str:
    words = [f"{runs} x {tokens} tokens", f"prompts {prompts}" if prompts else "built-in prompts"]
    words += [f"context {'/'.join(map(show_count, contexts))}"] if any(contexts) else []
    return ", ".join([*words, *(["exclusive"] if exclusive else [])])


def prefill_speed(bench: Bench) -> float | None:
    """The median of the prompt's tokens over the wait for the first token."""
    clean = (run for run in bench.prefills if not run.spoiled and run.first_token_seconds)
    speeds = [run.prompt_tokens / run.first_token_seconds for run in clean if run.prompt_tokens]
    return round(statistics.median(speeds), 1) if speeds and bench.has_enough(bench.prefills) else None


def is_noise(change: float, *spreads: float | None) -> bool | None:
    """Say whether a change in percent is within the widest of these spreads. None if none of them is known."""
    known = [abs(spread) for spread in spreads if spread is not None]
    return abs(change) <= max(known) if known else None


def comparable(
    candidates: Iterable[Bench],
    tokens: int,
    concurrency: Collection[int],
    context: int = 0,
    prompts: str | None = None,
) -> Bench | None:
    """Find the first release that was measured alike, and its first bench with the most levels in common."""

    def shared(bench: Bench) -> int:
        return len({run.concurrency for run in bench.runs if not run.spoiled} & set(concurrency))

    alike = (bench for bench in candidates if bench.method == (tokens, context, prompts) and shared(bench))
    for _, of_one_release in itertools.groupby(alike, key=lambda bench: bench.release):
        return max(of_one_release, key=shared)
    return None

"""How long the measurements of a row of `compare` will take."""

import math
import statistics
from collections.abc import Iterable, Sequence

from sparkctl.policy.speed import prompts_digest
from sparkctl.policy.suite import PlannedCheck
from sparkctl.store.score_records import Method, Score

# For a first comparison: what owners report of a large model on two Sparks.
START_SECONDS = 600.0
TOKENS_PER_SECOND, PREFILL_PER_SECOND = 50.0, 2500.0
CHECK_SECONDS, TOKENS_OF_AN_ANSWER, ANSWERS_AT_ONCE = 10.0, 20_000, 8


def _seconds_for(tokens: int, concurrency: int) -> float:
    """Together, requests get about the square root of their number times the speed of one."""
    return tokens * math.sqrt(concurrency) / TOKENS_PER_SECOND


def guess(method: Method, checks: Iterable[PlannedCheck]) -> float:
    decoding = sum(_seconds_for(method.tokens, count) for count in method.concurrency)
    seconds = sum(method.runs * (decoding + size / PREFILL_PER_SECOND) for size in method.contexts)
    for check in checks:
        if question := check.question:
            one_round = _seconds_for(
                question.max_tokens or TOKENS_OF_AN_ANSWER, min(question.repeat, ANSWERS_AT_ONCE)
            )
            seconds += math.ceil(question.repeat / ANSWERS_AT_ONCE) * one_round
        else:
            seconds += CHECK_SECONDS
    return seconds


def as_before(method: Method, checks: Sequence[PlannedCheck], earlier: Iterable[Score]) -> float | None:
    """Take the mean of the earlier rows that were tested and measured alike."""
    sizes = [(method.tokens, size, prompts_digest(method.prompts)) for size in method.contexts]
    times = [
        score.measure_seconds
        for score in earlier
        if score.measure_seconds and not score.error
        if [bench.method for bench in score.benches] == sizes and score.benches[0].runs_wanted == method.runs
        if {run.concurrency for run in score.benches[0].runs} == set(method.concurrency)
        if [(one.check, one.effort) for one in score.checks] == [(one.name, one.effort) for one in checks]
    ]
    return statistics.mean(times) if times else None

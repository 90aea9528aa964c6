"""What a run of samples says about where memory is going. The newest sample is last."""

from collections.abc import Sequence

from sparkctl.wire.guard import Sample

GIB = 2**30
SPAN = 0.08
SPANS = 3
MIN_INTERVAL = 0.025
WHILE_STEADY = 0.06
MAX_INTERVAL = 0.1
# Ten times the quickest fall on record, so that many samples come between any headroom and its end.
IMAGINABLE_FALL = 140 * GIB


def steady_fall(samples: Sequence[Sample]) -> float:
    """Bytes a second: the least of the last three spans, so that one large allocation is not a trend."""
    rates, end = [], samples[-1]
    for start in reversed(samples):
        if end.time - start.time >= SPAN:
            rates.append((start.available - end.available) / (end.time - start.time))
            if len(rates) == SPANS:
                return max(0.0, min(rates))
            end = start
    return 0.0


def lost_within(samples: Sequence[Sample], seconds: float) -> int:
    now = samples[-1]
    return max(sample.available for sample in samples if now.time - sample.time <= seconds) - now.available


def time_below(samples: Sequence[Sample], level: int) -> float:
    since = samples[-1].time
    for sample in reversed(samples):
        if sample.available >= level:
            break
        since = sample.time
    return samples[-1].time - since


def next_look(samples: Sequence[Sample], level: int) -> float:
    """Seconds until the next sample: sooner as the headroom above `level` shrinks, or is about to."""
    headroom, fall = samples[-1].available - level, steady_fall(samples)
    if headroom < 2 * fall:
        return MIN_INTERVAL
    return min(MAX_INTERVAL, max(WHILE_STEADY, headroom / IMAGINABLE_FALL))

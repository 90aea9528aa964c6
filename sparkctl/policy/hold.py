"""How long the gateway holds a request when its owner has not said."""

MIN_HOLD = 2 * 60.0
MAX_HOLD = 30 * 60.0
# One start differs from the next, and the stop and the memory's return come before it.
MARGIN = 1.5
BEFORE_THE_START = 60.0


def default_hold(start_seconds: float) -> float:
    return min(MAX_HOLD, max(MIN_HOLD, round(start_seconds * MARGIN + BEFORE_THE_START)))

"""Whether a start has stalled. A stall is the absence of work, and not of log lines."""

from typing import NamedTuple

from sparkctl.units import MIB
from sparkctl.wire.work import Work

MEMORY_MOVED = 256 * MIB
# Far below the slowest load, and above what SSH, heartbeats and polling move. In bytes a second.
MIN_DISK_RATE = MIB // 2
MIN_NETWORK_RATE = MIB
# A rank that has printed a known error and then does nothing is not compiling.
SILENCE_AFTER_AN_ERROR = 60.0


class IdleSpan(NamedTuple):
    """What is known of a group that has shown no sign of work for `seconds`."""

    seconds: float
    must_meet: bool
    """Its ranks wait for each other, which they can do for ever."""
    has_erred: bool = False
    """A rank's last word is a known error."""
    is_waiting: bool = False
    """A rank has raised some other error, has gone on after a known one, or only repeats itself."""


def sign_of_work(before: Work, now: Work, seconds: float) -> str | None:
    """CPU use is no sign, since a deadlock spins."""
    if now.compilers:
        return f"{', '.join(now.compilers)} runs"
    if now.cache != before.cache:
        return "its cache grows"
    if now.disk - before.disk >= MIN_DISK_RATE * seconds:
        return "it reads from disk"
    if now.network - before.network >= MIN_NETWORK_RATE * seconds:
        return "the network is busy"
    return None


def memory_moved(level: int | None, now: Work) -> bool:
    """`level` is from the last time that it moved, so a slow climb counts too."""
    return now.available is not None and (level is None or abs(now.available - level) > MEMORY_MOVED)


def has_stalled(still: IdleSpan, limit: float) -> bool:
    """Return True if the start has stalled. A lone rank that is merely silent gets all of `timeouts.start`."""
    if still.has_erred:
        return still.seconds >= min(limit, SILENCE_AFTER_AN_ERROR)
    return (still.must_meet or still.is_waiting) and still.seconds >= limit

"""When a fallback serves, and when the real profile is tried again."""

from collections.abc import Sequence

from sparkctl.store.records import Cause

# A reboot takes longer, but a dropped connection or a restarted sshd does not.
AWAY_FOR = 30.0
STEADY_FOR = 60.0
MAX_STEADY_FOR = 3600.0
REMEMBERED_FOR = 6 * 3600.0


def recent_returns(returns: Sequence[float], now: float) -> list[float]:
    return [moment for moment in returns if now - moment < REMEMBERED_FOR]


def may_return(
    now: float, cause: Cause, steady_since: float, returns: Sequence[float], window: float
) -> bool:
    """Return True once the nodes have answered for long enough. Each recent return doubles that time."""
    tries = recent_returns(returns, now)
    wait = min(MAX_STEADY_FOR, STEADY_FOR * 2 ** min(len(tries), 10))
    if now - max([steady_since, cause.since, *tries]) < wait:
        return False
    # A budget is so many recoveries in a window, and a return must not be a way round it.
    return not cause.gave_up or now - max([cause.since, *tries]) >= window

"""Estimates how long a start has left, by the last one like it. An estimate is never a deadline."""

from collections.abc import Sequence

from sparkctl.engines.flags import find
from sparkctl.engines.logs import log_format
from sparkctl.engines.logs.format import LOADING
from sparkctl.plan.release import PlacedWorkload
from sparkctl.store.records import PhaseTime, StartTimes
from sparkctl.units import show_time

KEPT = 200
# A bar's first steps say little of its pace.
MIN_FRACTION = 0.05
# The fast loaders read a Spark's whole memory in about this long.
SLOW_LOAD = 60.0
# Nobody needs to be told how long a start this short will take.
SHORT_START = 15.0
PHASES_SHOWN = 4


def like_start(known: Sequence[StartTimes], identity: str, model: str, *, cold: bool) -> StartTimes | None:
    """Find the most similar start: of the same workload, else the same model. `known` has the newest last.

    A start with a kept cache says nothing of one without, while the other way round it is an upper bound.
    """
    alike = [
        one for one in known if (one.identity == identity or one.model == model) and (one.cold or not cold)
    ]
    return max(reversed(alike), key=lambda one: (one.cold == cold, one.identity == identity), default=None)


def remember(known: Sequence[StartTimes], new: StartTimes) -> list[StartTimes]:
    others = [one for one in known if (one.identity, one.cold) != (new.identity, new.cold)]
    return [*others, new][-KEPT:]


def seconds_left(
    last: Sequence[PhaseTime], so_far: Sequence[PhaseTime], fraction: float | None
) -> float | None:
    """`so_far` ends with the phase under way, of which a bar says that `fraction` is done.

    None once that phase has outlasted its last time with no bar to go by, or with no earlier start.
    """
    position, is_known = -1, False
    for phase in so_far:
        later = [index for index in range(position + 1, len(last)) if last[index].name == phase.name]
        position, is_known = later[0] if later else position, bool(later)
    if not last:
        return None
    spent, after = so_far[-1].seconds, sum(phase.seconds for phase in last[position + 1 :])
    if fraction is not None and fraction >= MIN_FRACTION:
        return spent * (1 - fraction) / fraction + after
    if not is_known:
        return None
    usual = last[position].seconds
    return max(0.0, usual - spent) + after if spent <= max(2 * usual, usual + 30) else None


def longest_phases(phases: Sequence[PhaseTime]) -> str:
    """Say where a start's time went, in order, as in `load weights 4m12s, warm up 40s`."""
    seconds: dict[str, float] = {}
    for phase in phases:
        seconds[phase.name] = seconds.get(phase.name, 0) + phase.seconds
    longest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:PHASES_SHOWN]
    shown = [f"{name} {show_time(spent)}" for name, spent in seconds.items() if name in longest and spent]
    return ", ".join(shown) if shown[1:] else ""


def loader_advice(
    placed: PlacedWorkload, phases: Sequence[PhaseTime], engine_says: float | None
) -> str | None:
    """Suggest a faster loader after a slow load. Each trades memory for time, so the owner chooses."""
    seconds = engine_says or sum(phase.seconds for phase in phases if phase.name == LOADING)
    loader, settings = log_format(placed.engine.name).faster_loader, placed.of_rank(0)
    if (
        loader is None
        or seconds < SLOW_LOAD
        or settings.command
        or find(settings.args, *loader.flags) is not None
    ):
        return None
    return f"the weights took {show_time(round(seconds))} to load; {loader.advice}"

"""Times the phases of a start, and keeps them for the next one's estimate."""

import itertools

from sparkctl.clock import monotonic
from sparkctl.documents import Document
from sparkctl.engines.logs.format import FIRST_PHASE
from sparkctl.plan.release import PlacedWorkload
from sparkctl.policy import start_times as policy
from sparkctl.store.records import PhaseTime, StartTimes
from sparkctl.store.store import Store
from sparkctl.units import show_time
from sparkctl.wire.codec import decode


def like_start(store: Store, placed: PlacedWorkload, *, cold: bool = False) -> StartTimes | None:
    return policy.like_start(_stored_starts(store), placed.identity, _model_of(placed), cold=cold)


def _stored_starts(store: Store) -> list[StartTimes]:
    return [decode(StartTimes, entry) for entry in store.get("starts") or ()]


def _model_of(placed: PlacedWorkload) -> str:
    return f"{placed.engine.name} {placed.settings.model or placed.name} {len(placed.nodes)}"


class StartClock:
    """Times one start by the log of rank 0, which prints most of the phases and bars."""

    def __init__(
        self, store: Store, placed: PlacedWorkload, *, cold: bool, unwatched: float | None = None
    ) -> None:
        """`unwatched` is how long the ranks ran before this daemon found them, whose phases it cannot time."""
        self.store, self.placed, self.cold, self.unwatched = store, placed, cold, unwatched
        self.last = like_start(store, placed, cold=cold)
        self._began = [(FIRST_PHASE, monotonic())]
        self._fraction: float | None = None

    def note(self, phase: str, fraction: float | None) -> None:
        if phase != self._began[-1][0]:
            self._began.append((phase, monotonic()))
        self._fraction = fraction

    def phases(self) -> tuple[PhaseTime, ...]:
        spans = itertools.pairwise([*self._began, ("", monotonic())])
        return tuple(PhaseTime(name, round(end - began, 1)) for (name, began), (_, end) in spans)

    def report(self) -> Document:
        phases = self.phases()
        spent = (self.unwatched or 0) + monotonic() - self._began[0][1]
        left = policy.seconds_left(self.last.phases if self.last else (), phases, self._fraction)
        if self.last and self.unwatched is not None:
            left = self.last.seconds - spent if self.last.seconds > spent else None
        return {
            "phase": phases[-1].name,
            "fraction": self._fraction,
            "phase_seconds": phases[-1].seconds,
            "seconds": round(spent, 1),
            "seconds_left": None if left is None else round(left, 1),
            "last_seconds": self.last and self.last.seconds,
            "empty_cache": self.cold,
        }

    @property
    def is_expected_soon(self) -> bool:
        return not self.cold and self.last is not None and self.last.seconds < policy.SHORT_START

    def outlook(self) -> str | None:
        """Tell the waiting owner how long the start should take."""
        took = f"the last start like this one took {show_time(self.last.seconds)}" if self.last else None
        compiles = "this build has no cached kernels yet, so it may compile them first" if self.cold else None
        return "; ".join(filter(None, [compiles, took])) or None

    def keep(self) -> None:
        if self.unwatched is None:
            times = StartTimes(self.placed.identity, _model_of(self.placed), self.cold, self.phases())
            self.store.put("starts", policy.remember(_stored_starts(self.store), times))

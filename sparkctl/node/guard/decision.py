"""What the guard should do now, as a pure function. docs/explanation/guard.md gives the evidence for each number."""

from collections.abc import Sequence
from typing import NamedTuple

from sparkctl.node.guard.trend import GIB, lost_within, steady_fall, time_below
from sparkctl.wire.guard import GuardSettings, Sample, floor_of, thresholds

GIVE_WAY = ("burst", "primary", "always-on")

LOW_FREE_IN_A_LOAD = 8 * GIB
DRIVER_REFUSES_BELOW = 3 * GIB
LOCKED_UP_WITH = 16 * GIB
WORTH_DROPPING = 1 * GIB
MOSTLY_CACHE = 8 * GIB
BETWEEN_DROPS = 1.0
AFTER_A_FUTILE_DROP = 30.0
# A stopped rank's memory reaches the driver's pool only as its processes end.
BETWEEN_POOL_DROPS = 5.0
# Someone is allocating when this much has gone within this many seconds.
DEMAND, DEMAND_TIMEOUT = 1 * GIB, 2.0

# A slower fall leaves time to climb the ladder from its foot.
FAST_FALL = GIB // 2
UNLOAD_AHEAD = 1.0
STOP_AHEAD = 0.3
CONFIRM = 0.05
WORTH_STOPPING = GIB // 2
STILL_FALLING = GIB // 2
# How long each rung's effect may take, as long as memory holds still.
STEP_TIMEOUTS = {"drop-caches": 1.0, "unload": 5.0, "stop": 180.0}
STEP_TIMEOUT_WHEN_CRITICAL = 5.0


class Guarded(NamedTuple):
    """A running rank."""

    id: str
    workload: str
    started: float = 0.0
    loading: bool = False
    unloads: bool = False
    holds_at_most: int | None = None
    """None for one that may use the GPU, whose share /proc does not show."""


class Step(NamedTuple):
    """A decision that was taken and still matters."""

    rung: str
    ranks: tuple[str, ...]
    time: float
    available: int
    """The level from which a further fall is counted."""
    cached: int = 0
    done: float | None = None
    worked: bool = True
    taking_hold: bool = False
    """A stop has not yet had the time to end its ranks' allocations."""


class Decision(NamedTuple):
    rung: str
    """`drop-caches`, `unload` or `stop`; `warn`; `spare`, when servers may run on; or `helpless`."""
    reason: str
    ranks: tuple[Guarded, ...] = ()
    for_load: bool = False


def class_of(rank: Guarded, settings: GuardSettings) -> str:
    named = settings.classes.get(rank.workload)
    return named if named in GIVE_WAY else "primary"


def decide(
    samples: Sequence[Sample],
    settings: GuardSettings,
    ranks: Sequence[Guarded],
    steps: Sequence[Step] = (),
    min_free: int = 0,
    pools: bool = False,
) -> Decision | None:
    """`samples` and `steps` end with the newest.

    `min_free` is the kernel's reserve, and `pools` says that the driver keeps freed memory until a cache drop.
    """
    if not ranks:
        return None
    now = _Situation(samples, settings, ranks, steps, min_free, pools)
    if now.sample.available < now.act:
        return now.climb() or now.empty_pool() or now.reclaim()
    return now.head_off() or now.empty_pool() or now.reclaim() or now.relieve_starvation() or now.warning()


def gib(size: float) -> str:
    return f"{size / GIB:.1f} GiB"


class _Situation:
    def __init__(
        self,
        samples: Sequence[Sample],
        settings: GuardSettings,
        ranks: Sequence[Guarded],
        steps: Sequence[Step],
        min_free: int,
        pools: bool,
    ) -> None:
        self.samples, self.sample, self.steps = samples, samples[-1], steps
        self.warn, self.act = thresholds(settings)
        self.floor, self.pools = floor_of(self.act), pools
        self.fall = steady_fall(samples)
        # The kernel keeps up to one and a half times its reserve free, and the driver cannot have that.
        self.starved = self.sample.free - 1.5 * min_free < DRIVER_REFUSES_BELOW
        stopped = self._tried("stop")
        # The newest goes first: it is the likeliest cause, and has the least to lose.
        left = sorted((rank for rank in ranks if rank.id not in stopped), key=lambda rank: -rank.started)
        self.by_class = {name: [r for r in left if class_of(r, settings) == name] for name in GIVE_WAY}
        self.burst = self.by_class["burst"]
        self.loading = any(rank.loading for rank in left)
        self.server_loading = any(rank.loading and rank not in self.burst for rank in left)

    def climb(self) -> Decision | None:
        """Choose the mildest action that has not been tried, once the last has had time to work. Used below `act`."""
        urgent = self.sample.available < self.act / 2 or self._runs_out_within(UNLOAD_AHEAD)
        reason = f"{self._state()}, below the limit of {gib(self.act)}"
        if self._awaiting("stop"):
            return None
        in_danger = self._in_danger()
        if not urgent:
            if self._awaiting("unload") or self._awaiting("drop-caches"):
                return None
            may_help = (self._can_drop() or self.pools) and not self._dropped_within(AFTER_A_FUTILE_DROP)
            if may_help and (in_danger or self.burst or not self._dropped_at_this_level()):
                return Decision("drop-caches", reason)
        for name, ranks in self.by_class.items():
            if name != "burst" and ranks and not in_danger:
                return self._spare(ranks, reason)
            if not urgent and (servers := self._unloadable(ranks)):
                return Decision("unload", reason, servers)
            if large := _worth_stopping(ranks):
                if name != "burst" and not urgent and time_below(self.samples, self.act) < CONFIRM:
                    return None
                return Decision("stop", reason, large if urgent and name == "burst" else large[:1])
        if self._last("helpless"):
            return None
        return Decision("helpless", f"{reason}, and no rank is left whose stop would help")

    def _spare(self, ranks: list[Guarded], reason: str) -> Decision | None:
        """Close to the floor, a server that can give its models back does so instead of being stopped there."""
        if self.sample.available < self.act / 2 and (servers := self._unloadable(ranks)):
            return Decision("unload", reason, servers)
        if self._last("spare") or time_below(self.samples, self.act) < UNLOAD_AHEAD:
            return None
        names = ", ".join(rank.workload for rank in ranks)
        return Decision(
            "spare", f"{reason}; {names} keeps running unless memory falls fast, or below {gib(self.floor)}"
        )

    def empty_pool(self) -> Decision | None:
        """What a stop or an unload freed is not available until a drop takes it out of the driver's pool."""
        if not self.pools or self._dropped_within(BETWEEN_DROPS):
            return None
        drop, now = self._last("drop-caches"), self.sample
        for step in self.steps:
            if step.rung not in ("stop", "unload") or step.done is None or not step.worked:
                continue
            again = drop is not None and drop.time > step.done
            first_is_due = now.time - step.done >= BETWEEN_DROPS
            due = not self._dropped_within(BETWEEN_POOL_DROPS) if again else first_is_due
            if due and now.time - step.done < AFTER_A_FUTILE_DROP and now.available < step.available + DEMAND:
                return Decision(
                    "drop-caches", f"{self._state()}, and the driver keeps the memory that was freed"
                )
        return None

    def head_off(self) -> Decision | None:
        """Act early when memory is above `act` but falling towards it. Only burst work is touched on a forecast."""
        if self.fall < FAST_FALL or not self._reaches_act_within(UNLOAD_AHEAD) or self._awaiting("stop"):
            return None
        reason = f"{self._state()}, about to pass the limit of {gib(self.act)}"
        # A server that is loading falls fast on purpose, and stops at its reserve.
        imminent = self._reaches_act_within(STOP_AHEAD) and not self.server_loading
        if imminent and (large := _worth_stopping(self.burst)):
            return Decision("stop", reason, large)
        servers = self._unloadable(self.burst)
        return Decision("unload", reason, servers) if servers else None

    def reclaim(self) -> Decision | None:
        """Drop the page cache during a load, since the driver fails rather than wait for the kernel to reclaim
        it.

        Beside servers that are ready and steady the cache stays: they would only fault it back in.
        """
        if not self._can_drop():
            return None
        if self.loading and (self.starved or self.sample.free < LOW_FREE_IN_A_LOAD):
            return Decision("drop-caches", f"{gib(self.sample.free)} was free during the load", for_load=True)
        if self.starved and (self.burst or (self.sample.cached >= MOSTLY_CACHE and self._in_demand())):
            return Decision("drop-caches", self._starvation())
        return None

    def relieve_starvation(self) -> Decision | None:
        """The cache would not go, and a render is still allocating. This never stops a rank."""
        drop = self._last("drop-caches")
        stuck = drop and drop.done is not None and not drop.worked and self.sample.cached >= MOSTLY_CACHE
        if stuck and self.starved and self.sample.available < LOCKED_UP_WITH and self._in_demand():
            servers = self._unloadable(self.burst)
            reason = f"{self._starvation()}, which could not be dropped, and memory was still being taken"
            return Decision("unload", reason, servers) if servers else None
        return None

    def warning(self) -> Decision | None:
        if self.sample.available >= self.warn or self._last("warn"):
            return None
        return Decision("warn", f"{self._state()}; the memory guard acts below {gib(self.act)}")

    def _last(self, rung: str) -> Step | None:
        return next((step for step in reversed(self.steps) if step.rung == rung), None)

    def _tried(self, rung: str) -> set[str]:
        return {rank for step in self.steps if step.rung == rung for rank in step.ranks}

    def _awaiting(self, rung: str) -> bool:
        """Whether that rung may still bring the memory back."""
        step = self._last(rung)
        if step is None or not step.worked or (rung == "drop-caches" and step.done is not None):
            return False
        falling = self.sample.available <= step.available - STILL_FALLING
        # With next to nothing left, a further fall could not be seen.
        patience = (
            STEP_TIMEOUTS[rung] if self.sample.available >= STILL_FALLING else STEP_TIMEOUT_WHEN_CRITICAL
        )
        return step.taking_hold or (self.sample.time - step.time < patience and not falling)

    def _dropped_within(self, seconds: float) -> bool:
        drop = self._last("drop-caches")
        return drop is not None and (drop.done is None or self.sample.time - drop.done < seconds)

    def _dropped_at_this_level(self) -> bool:
        drop = self._last("drop-caches")
        return drop is not None and abs(drop.available - self.sample.available) < STILL_FALLING

    def _can_drop(self) -> bool:
        if self.sample.cached < WORTH_DROPPING or self._dropped_within(BETWEEN_DROPS):
            return False
        drop = self._last("drop-caches")
        if drop is None or drop.worked or self.server_loading:
            return True
        grown = self.sample.cached - drop.cached >= WORTH_DROPPING
        return grown or not self._dropped_within(AFTER_A_FUTILE_DROP)

    def _unloadable(self, ranks: list[Guarded]) -> tuple[Guarded, ...]:
        return tuple(rank for rank in ranks if rank.unloads and rank.id not in self._tried("unload"))

    def _in_demand(self) -> bool:
        return lost_within(self.samples, DEMAND_TIMEOUT) >= DEMAND

    def _in_danger(self) -> bool:
        """Below `act`, memory is at the floor or heading for it. Arriving there in one step is neither."""
        heading_there = self._in_demand() and self.sample.available - self.fall * UNLOAD_AHEAD < self.floor
        if heading_there or self.sample.available < self.floor:
            return True
        return (
            lost_within([one for one in self.samples if one.available < self.act], DEMAND_TIMEOUT) >= DEMAND
        )

    def _reaches_act_within(self, seconds: float) -> bool:
        return self.sample.available - self.fall * seconds < self.act

    def _runs_out_within(self, seconds: float) -> bool:
        return self.sample.available < self.fall * seconds

    def _state(self) -> str:
        falling = f" and falling by {gib(self.fall)} a second" if self.fall >= GIB / 10 else ""
        return f"{gib(self.sample.available)} of memory was available{falling}"

    def _starvation(self) -> str:
        return (
            f"{gib(self.sample.available)} of memory was available, but only {gib(self.sample.free)} "
            f"was free beside {gib(self.sample.cached)} of page cache"
        )


def _worth_stopping(ranks: list[Guarded]) -> tuple[Guarded, ...]:
    return tuple(rank for rank in ranks if rank.holds_at_most is None or rank.holds_at_most >= WORTH_STOPPING)

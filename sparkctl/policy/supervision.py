"""Decides what to do about a group that should be running, and says why."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from sparkctl.config.workload import Recovery
from sparkctl.store.records import Budget
from sparkctl.units import show_time

# A shutdown ends the ranks first, which looks like a crash until the node is back.
SHUTDOWN_TAKES = 180.0


class Action(Enum):
    NOTHING = "healthy"
    WAIT = "waiting"
    FOLLOW = "adopted"
    RECOVER = "recovering"
    GIVE_UP = "failed"
    ROLL_BACK = "rolling-back"


class Decision(NamedTuple):
    action: Action
    sentence: str


@dataclass(frozen=True)
class Situation:
    now: float
    recovery: Recovery
    budget: Budget
    fault: str | None = None
    """Why it does not serve, as far as that was seen."""
    starting: bool = False
    """Its ranks are loading, and nobody is following them."""
    unreachable: tuple[str, ...] = ()
    evicted_burst: bool = False
    paused: bool = False
    rollback_to: int | None = None
    """A known-good release, where the one that runs is not."""


def decide(situation: Situation) -> Decision:
    fault, budget, recovery = situation.fault, situation.budget, situation.recovery
    if budget.halted:
        return Decision(Action.NOTHING, budget.halted)
    if not fault and not situation.starting:
        return Decision(Action.NOTHING, "nothing is seen to be wrong")
    fault = fault or "its ranks are loading"
    if situation.paused:
        return Decision(Action.WAIT, f"{fault}; supervision is paused, so nothing is done")
    if situation.evicted_burst:
        return Decision(Action.GIVE_UP, f"{fault}; burst work stays down until you start it again")
    if situation.unreachable:
        return Decision(Action.WAIT, f"{fault}; waiting for {', '.join(situation.unreachable)}")
    if situation.starting:
        return Decision(Action.FOLLOW, "its ranks are already loading, so sparkctl waits for them")
    if budget.returning:
        return Decision(Action.RECOVER, f"{fault}; starting it, now that it is wanted again")
    if budget.free:
        return Decision(
            Action.RECOVER, f"{fault}; relaunching, which after a clean reboot does not count as a recovery"
        )
    spent = len(recent(budget, recovery, situation.now))
    if spent < recovery.limit:
        allowance = f"recovery {spent + 1} of {recovery.limit} in {show_time(recovery.window)}"
        return Decision(Action.RECOVER, f"{fault}; relaunching ({allowance})")
    exhausted = (
        f"{fault}; its limit of {recovery.limit} recoveries in {show_time(recovery.window)} is reached"
    )
    if situation.rollback_to is not None:
        sentence = (
            f"{exhausted}, and it was never known-good, so going back to release {situation.rollback_to}"
        )
        return Decision(Action.ROLL_BACK, sentence)
    return Decision(Action.GIVE_UP, f"{exhausted}, so it stays down until you start it again")


def recent(budget: Budget, recovery: Recovery, now: float) -> tuple[float, ...]:
    return tuple(moment for moment in budget.spent if moment > now - recovery.window)


def spend(budget: Budget, recovery: Recovery, now: float) -> Budget:
    return Budget(spent=recent(budget, recovery, now) + (() if budget.free or budget.returning else (now,)))


def forgive_reboot(budget: Budget, last_seen: float) -> Budget:
    """Give back the recoveries used while the node was shutting down, and make the next recovery free."""
    since = last_seen - SHUTDOWN_TAKES
    if budget.halted and budget.halted_at < since:
        return budget
    return replace(Budget(), spent=tuple(moment for moment in budget.spent if moment < since), free=True)

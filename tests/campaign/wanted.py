"""What the owner may expect to be wanted, from nothing but the commands and their exit codes."""

import itertools
from typing import NamedTuple

from tests.campaign.profiles import PARTS, PROFILES

OK, FAILED, USAGE, REFUSED, REVERTED = range(5)


class DesiredState(NamedTuple):
    profile: str | None
    down: frozenset = frozenset()

    @property
    def parts(self):
        return frozenset(PROFILES.get(self.profile, ())) - self.down

    def __str__(self):
        return f"{self.profile} less {sorted(self.down)}" if self.down else str(self.profile)


def stopped(profile):
    return DesiredState(profile, frozenset(PROFILES.get(profile, ())))


def with_less(goal, parts):
    """The goal, and the same with any of those parts down."""
    parts = sorted(goal.parts & set(parts))
    subsets = (chosen for size in range(len(parts) + 1) for chosen in itertools.combinations(parts, size))
    return {DesiredState(goal.profile, goal.down | set(subset)) for subset in subsets}


def target(goal, command):
    if command.verb == "down":
        return stopped(goal.profile)
    if command.verb == "restart":
        return goal if goal.parts else DesiredState(goal.profile)
    return DesiredState(command.profile) if command.profile else goal


def after(goal, command, code, *, cancelled, given_up):
    """Where one command may leave things. `given_up` are the parts that may have been declared failed."""
    if code in (USAGE, REFUSED) or command.verb == "cancel":
        return {goal}
    aim, back = target(goal, command), with_less(goal, given_up)
    if command.verb in ("lease", "run"):
        back.add(stopped(command.profile))
        # A lease counts from ready, so one whose profile failed stays.
        return back | ({aim} if command.verb == "lease" and aim.parts & given_up else set())
    # A cancel with nowhere to go takes down what had not started.
    aims = with_less(aim, aim.parts if cancelled else ())
    back |= with_less(goal, goal.parts if cancelled else ())
    if code == OK:
        return {aim}
    return back if code == REVERTED else aims | back


def possible(start, results, given_up):
    """Every goal that may be passed through, and those at which it may end. Commands may land in any order."""
    cancelled = any(command.verb == "cancel" and code != REFUSED for command, code in results)
    counted = [(command, code) for command, code in results if code not in (USAGE, REFUSED)]
    passed, ends = set(), set()
    for order in itertools.permutations(counted):
        goals = set(start)
        for position, (command, code) in enumerate(order):
            passed |= {target(goal, command) for goal in goals} | (goals if position else set())
            reached = (after(goal, command, code, cancelled=cancelled, given_up=given_up) for goal in goals)
            goals = set().union(*reached)
        ends |= goals
    return passed, ends


def also_rolled_back(passed, ends, results, given_up):
    """Widens what `possible` gave, for a round with an automatic rollback to any known-good profile."""
    known_good = {DesiredState(name) for name in ("chat", "burst", "video")}
    more_passed, more_ends = possible(known_good, results, given_up)
    return passed | known_good | more_passed, ends | known_good | more_ends


def may_stop(results, goals):
    """The parts that a command has allowed to end, on the way through these goals."""
    restarted = any(command.verb == "restart" and code != REFUSED for command, code in results)
    return {part for part in PARTS if restarted or any(part not in goal.parts for goal in goals)}

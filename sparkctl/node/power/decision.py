"""Whether power may be cut with nobody there. Every unattended cut, the daemon's or the witness's, passes `decide`.

Two nodes that lose sight of each other are never both cut, because they take turns. Both count from their last
contact. The daemon may cut the witness's node until twice `after` has passed, and the witness may cut the daemon's
only `BETWEEN_TURNS` later. Whichever is cut first has lost its turn: a boot ends the witness, and only the daemon
starts one; the daemon's turn is over when it comes back.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sparkctl.wire.power import PlugReading, Rules, Sight

# A Spark idles at 30 W or more, at the wall.
OFF_BELOW_WATTS = 10.0
# Longer than any request to a plug can take.
BETWEEN_TURNS = 60.0
IN_TOUCH_WITHIN = 60.0
# A node that nobody watched for this long may have been upgraded meanwhile, and be flashing its firmware.
UNWATCHED_AFTER = 300.0
FLASHING_TAKES = 3600.0
BOOT_TAKES = 600.0
# With the default of 90 s this gives the five minutes that some units have needed.
SECOND_TRY_FACTOR = 10 / 3
LIFE = (Sight.ANSWERS, Sight.REFUSES)


@dataclass(frozen=True)
class Frozen:
    silent_for: float
    sights: tuple[Sight, ...] = ()
    """From the other nodes that could see it while it was well."""
    life: str | None = None
    """Any other sign of life, such as a refused login."""
    was_watched: bool = True
    is_needed: bool = True
    """A workload is wanted on it."""
    stirred_ago: float = math.inf
    """Since its plug, its load or its link last came back."""


class Stirrings:
    """Notices that a silent node has been switched on, since it is silent while it boots too."""

    def __init__(self) -> None:
        self._signs, self._last = (True, True, True), -math.inf

    def note(self, now: float, plug: PlugReading, sights: tuple[Sight, ...]) -> float:
        """Take one look of a silence, and return `stirred_ago`."""
        signs = (plug.is_on, is_drawing_power(plug) is not False, bool(set(sights) - {Sight.NO_LINK}))
        if any(sign and not before for sign, before in zip(signs, self._signs, strict=True)):
            self._last = now
        self._signs = signs
        return now - self._last


@dataclass(frozen=True)
class StuckClock:
    idle_for: float
    can_shut_down: bool


@dataclass(frozen=True)
class DaemonsTurn:
    """There is a witness that could cut the daemon's Spark."""

    contact_ago: float
    is_the_witness: bool
    """Of the node in question."""


@dataclass(frozen=True)
class WitnessesTurn:
    """There is a daemon that could cut the witness's Spark."""

    contact_ago: float


@dataclass(frozen=True)
class Case:
    node: str
    fault: Frozen | StuckClock
    rules: Rules
    plug: PlugReading
    proven: str | None
    """The identity of the plug that passed `power test` for this node."""
    paused: bool = False
    updating: str | None = None
    other_cycle: str | None = None
    feeds_the_cutter: bool = False
    is_anothers: bool = False
    """It takes its orders from another daemon."""
    cuts_ago: tuple[float, ...] = ()
    turn: DaemonsTurn | WitnessesTurn | None = None


class Verdict(NamedTuple):
    off_for: float | None
    """None means that it is not cut."""
    reason: str
    is_early: bool = False
    """Only time, or a sign of life, stands in the way, which is nothing to tell the owner."""


def decide(case: Case) -> Verdict:
    if reason := next(_too_early(case), None):
        return Verdict(None, reason, is_early=True)
    if reason := next(_objections(case), None):
        return Verdict(None, reason)
    rules, fault, spent = case.rules, case.fault, recent_cuts(case.rules, case.cuts_ago)
    if isinstance(fault, Frozen):
        why = f"it has been silent for {span(fault.silent_for)}, over the fabric too"
    else:
        why = f"its GPU is stuck at a low clock, and it has been idle for {span(fault.idle_for)}"
    budget = f"cut {spent + 1} of {rules.limit} in {span(rules.window)}"
    return Verdict(rules.off_for * (SECOND_TRY_FACTOR if spent else 1), f"{why} ({budget})")


def recent_cuts(rules: Rules, cuts_ago: tuple[float, ...]) -> int:
    return sum(ago < rules.window for ago in cuts_ago)


def is_drawing_power(plug: PlugReading) -> bool | None:
    return None if plug.watts is None else plug.watts >= OFF_BELOW_WATTS


def _too_early(case: Case) -> Iterator[str]:
    fault, after = case.fault, case.rules.after
    if isinstance(fault, StuckClock):
        if fault.idle_for < after:
            yield f"its workloads have not been idle for {span(after)}"
        return
    if fault.life:
        yield fault.life
    if any(sight in LIFE for sight in fault.sights):
        yield "it answers another node"
    if fault.silent_for < after:
        yield f"it has not been silent for {span(after)}"
    if isinstance(case.turn, WitnessesTurn) and case.turn.contact_ago < 2 * after + BETWEEN_TURNS:
        yield "the daemon gets the first chance to act, before the witness"


def _objections(case: Case) -> Iterator[str]:
    node, plug, rules = case.node, case.plug, case.rules
    if case.paused:
        yield "supervision is paused"
    if case.updating:
        yield f"it may be flashing its firmware, since {case.updating}"
    if case.feeds_the_cutter:
        yield "the daemon runs on it, so only a `witness` may cut its power, and only after a freeze"
    if case.is_anothers:
        yield "it takes its orders from another sparkctl"
    if case.proven is None:
        yield f"its plug has not passed `sparkctl power test {node}`"
    if plug.error:
        yield f"its plug does not answer: {plug.error}"
    if plug.identity != case.proven:
        yield f"the plug at that address is not the one that passed `sparkctl power test {node}`"
    if not plug.is_on:
        yield "somebody has switched its plug off"
    if isinstance(case.fault, Frozen):
        yield from _doubts_of_a_freeze(case.fault, plug)
        if case.fault.stirred_ago < rules.after:
            yield f"its plug, its load or its link has just come back, so it gets {span(rules.after)} to boot"
    elif not case.fault.can_shut_down:
        yield "it cannot be shut down without root; run `sparkctl setup`"
    if recent_cuts(rules, case.cuts_ago) >= rules.limit:
        yield f"its power has been cut {rules.limit} times in {span(rules.window)}, which is the limit"
    if case.other_cycle:
        yield f"the power of {case.other_cycle} is being cycled"
    if isinstance(turn := case.turn, DaemonsTurn):
        limit = 2 * rules.after if turn.is_the_witness else min(IN_TOUCH_WITHIN, rules.after)
        if turn.contact_ago >= limit:
            yield "the witness does not answer, and may be about to cut the power of the daemon's Spark"


def _doubts_of_a_freeze(fault: Frozen, plug: PlugReading) -> Iterator[str]:
    is_drawing = is_drawing_power(plug)
    if not fault.sights:
        yield "no other node is there to check over the fabric whether it is alive"
    # A Spark that has switched itself off takes its links down, and then the meter is the second signal.
    if all(sight is Sight.NO_LINK for sight in fault.sights) and is_drawing is not False:
        yield "the fabric's link to it is down, so it may be running and only disconnected"
    if not fault.is_needed and not (is_drawing or Sight.STALLS in fault.sights):
        yield "no workload needs it, and it may have been shut down on purpose"
    if not fault.was_watched and fault.silent_for < FLASHING_TAKES:
        yield (
            "nobody saw when it fell silent, so it gets "
            f"{span(FLASHING_TAKES)} in case it is installing firmware"
        )


def span(seconds: float) -> str:
    """Say a time roughly. The node has only the standard library, so it cannot use `units`."""
    if seconds < 120:
        return f"{seconds:.0f}s"
    return f"{seconds / 60:.0f}m" if seconds < 3600 else f"{seconds / 3600:.3g}h"

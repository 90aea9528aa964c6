"""The one function that allows an unattended cut."""

import itertools
import random
from dataclasses import replace

import pytest

from sparkctl.node.power.decision import (
    BETWEEN_TURNS,
    Case,
    DaemonsTurn,
    Frozen,
    StuckClock,
    WitnessesTurn,
    decide,
)
from sparkctl.wire.power import PlugReading, Rules, Sight

PLUG = PlugReading(None, "MAC/0", True, 38.0, True)
FROZEN = Frozen(300, (Sight.STALLS,))
CASE = Case("spark-b", FROZEN, Rules(), PLUG, "MAC/0")
DAY = 86400


def frozen(**changes):
    return {"fault": replace(FROZEN, **changes)}


def plug(**changes):
    return {"plug": replace(PLUG, **changes)}


@pytest.mark.parametrize(
    ("changes", "off_for"),
    [
        ({}, 90),
        (frozen(sights=(Sight.SILENT, Sight.NO_LINK)), 90),
        (frozen(sights=(Sight.NO_LINK,)) | plug(watts=2.0), 90),
        (frozen(sights=(Sight.SILENT,), is_needed=False), 90),
        (frozen(is_needed=False) | plug(watts=None), 90),
        (frozen(was_watched=False, silent_for=3600), 90),
        ({"cuts_ago": (DAY + 1, DAY)}, 90),
        (frozen(stirred_ago=300), 90),
        ({"cuts_ago": (900,)}, 300),
        ({"turn": DaemonsTurn(599, True)}, 90),
        ({"turn": DaemonsTurn(15, False)}, 90),
        ({"turn": WitnessesTurn(660)}, 90),
        ({"fault": StuckClock(300, True)}, 90),
    ],
)
def test_these_are_cut(changes, off_for):
    assert decide(replace(CASE, **changes)).off_for == pytest.approx(off_for)


@pytest.mark.parametrize(
    ("changes", "reason", "is_early"),
    [
        (frozen(silent_for=299), "not been silent for 5m", True),
        (frozen(life="it refuses the login"), "refuses the login", True),
        (frozen(sights=(Sight.STALLS, Sight.ANSWERS)), "answers another node", True),
        (frozen(sights=(Sight.REFUSES,)), "answers another node", True),
        ({"turn": WitnessesTurn(659)}, "first chance", True),
        ({"fault": StuckClock(299, True)}, "not been idle", True),
        (frozen(sights=()), "no other node", False),
        (frozen(sights=(Sight.NO_LINK,)), "link to it is down", False),
        (frozen(sights=(Sight.NO_LINK,)) | plug(watts=None), "link to it is down", False),
        (frozen(sights=(Sight.SILENT,), is_needed=False) | plug(watts=2.0), "on purpose", False),
        (frozen(sights=(Sight.SILENT,), is_needed=False) | plug(watts=None), "on purpose", False),
        (frozen(was_watched=False, silent_for=3599), "nobody saw when", False),
        (frozen(stirred_ago=299), "gets 5m to boot", False),
        ({"paused": True}, "paused", False),
        ({"updating": "dpkg was running"}, "firmware", False),
        ({"proven": None}, "has not passed `sparkctl power test spark-b`", False),
        ({"proven": None, "plug": PlugReading(is_on=True)}, "has not passed", False),
        ({"plug": PlugReading("no answer")}, "does not answer", False),
        (plug(identity="OTHER/0"), "not the one", False),
        (plug(is_on=False), "switched its plug off", False),
        ({"feeds_the_cutter": True}, "the daemon runs on it", False),
        ({"is_anothers": True}, "another sparkctl", False),
        ({"cuts_ago": (900, DAY - 1)}, "cut 2 times in 24h, which is the limit", False),
        ({"cuts_ago": (-5, -DAY)}, "which is the limit", False),
        ({"rules": Rules(limit=0)}, "which is the limit", False),
        ({"other_cycle": "spark-c"}, "spark-c is being cycled", False),
        ({"turn": DaemonsTurn(600, True)}, "the witness does not answer", False),
        ({"turn": DaemonsTurn(60, False)}, "the witness does not answer", False),
        ({"fault": StuckClock(300, False)}, "without root", False),
    ],
)
def test_these_are_not(changes, reason, is_early):
    verdict = decide(replace(CASE, **changes))
    assert (verdict.off_for, verdict.is_early) == (None, is_early) and reason in verdict.reason


def random_case(dice):
    def rarely(value, usual=None):
        return value if dice.random() < 0.1 else usual

    rules = Rules(dice.choice([5, 300]), 90, dice.randint(0, 3), dice.choice([600, DAY]))
    sights = tuple(rarely(dice.choice(list(Sight)), Sight.STALLS) for _ in range(dice.randint(0, 3)))
    fault = Frozen(dice.uniform(0, 5000), sights, rarely("life"), rarely(False, True), rarely(False, True))
    reading = PlugReading(
        rarely("dead"), rarely("OTHER", "MAC"), rarely(False, True), dice.choice([None, 2, 38])
    )
    return Case(
        "spark-b",
        rarely(StuckClock(dice.uniform(0, 600), dice.random() < 0.5), fault),
        rules,
        reading,
        rarely(None, "MAC"),
        *(rarely(True, False), rarely("dpkg"), rarely("spark-c"), rarely(True, False), rarely(True, False)),
        tuple(dice.uniform(0, 2 * DAY) for _ in range(dice.randint(0, 3))),
    )


def test_every_cut_has_all_that_the_manual_promises():
    cases = [random_case(random.Random(seed)) for seed in range(4000)]
    cut = [case for case in cases if decide(case).off_for is not None]
    assert len(cut) > 400
    for case in cut:
        assert case.proven == case.plug.identity == "MAC" and case.plug.is_on and not case.plug.error
        assert not (
            case.paused or case.updating or case.other_cycle or case.feeds_the_cutter or case.is_anothers
        )
        assert sum(ago < case.rules.window for ago in case.cuts_ago) < case.rules.limit
        if isinstance(fault := case.fault, Frozen):
            assert fault.silent_for >= case.rules.after and fault.sights and not fault.life
            assert not {Sight.ANSWERS, Sight.REFUSES} & set(fault.sights)
        else:
            assert fault.idle_for >= case.rules.after and fault.can_shut_down


@pytest.mark.parametrize("after", [1, 5, 60, 300, 3600])
def test_the_turns_of_the_daemon_and_the_witness_never_meet(after):
    case = replace(CASE, rules=Rules(after), fault=replace(FROZEN, silent_for=DAY))
    moments = [step * (3 * after + 2 * BETWEEN_TURNS) / 400 for step in range(400)]

    def allowed(turns):
        return [turn.contact_ago for turn in turns if decide(replace(case, turn=turn)).off_for]

    daemons = allowed(itertools.starmap(DaemonsTurn, itertools.product(moments, (True, False))))
    assert min(allowed(map(WitnessesTurn, moments))) - max(daemons) >= BETWEEN_TURNS

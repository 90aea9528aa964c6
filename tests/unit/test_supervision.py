import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkctl.config.workload import Recovery
from sparkctl.engines.metrics import Load
from sparkctl.node.boot import parse_last
from sparkctl.policy import liveness
from sparkctl.policy.releases import rollback_target, worth_keeping
from sparkctl.policy.supervision import Action, Situation, decide, forgive_reboot, spend
from sparkctl.store.records import Budget, Mark, ReleaseEntry
from sparkctl.wire.facts import ClockSample

NOW, STALL = 10_000.0, 300.0
DEAD = Situation(NOW, Recovery(), Budget(), fault="rank 1 died")
SPENT = Budget(spent=(NOW - 3000, NOW - 2000, NOW - 1000))


@pytest.mark.parametrize(
    ("changes", "action", "sentence"),
    [
        ({"fault": None}, Action.NOTHING, "nothing is seen to be wrong"),
        ({"fault": None, "unreachable": ("b",)}, Action.NOTHING, "nothing is seen to be wrong"),
        ({}, Action.RECOVER, "rank 1 died; relaunching (recovery 1 of 3 in 1h)"),
        ({"budget": SPENT, "now": NOW + 601}, Action.RECOVER, "(recovery 3 of 3 in 1h)"),
        ({"budget": SPENT}, Action.GIVE_UP, "its limit of 3 recoveries in 1h is reached, so it stays down"),
        ({"budget": SPENT, "rollback_to": 4}, Action.ROLL_BACK, "going back to release 4"),
        (
            {"budget": dataclasses.replace(SPENT, free=True)},
            Action.RECOVER,
            "after a clean reboot does not count as a recovery",
        ),
        ({"budget": Budget(halted="given up")}, Action.NOTHING, "given up"),
        ({"paused": True}, Action.WAIT, "supervision is paused"),
        ({"unreachable": ("b", "c"), "budget": SPENT}, Action.WAIT, "rank 1 died; waiting for b, c"),
        ({"evicted_burst": True}, Action.GIVE_UP, "burst work stays down"),
        ({"fault": None, "starting": True}, Action.FOLLOW, "already loading"),
    ],
)
def test_decisions(changes, action, sentence):
    decision = decide(dataclasses.replace(DEAD, **changes))
    assert decision.action is action
    assert sentence in decision.sentence


@given(st.integers(0, 5), st.lists(st.floats(0, 2000), max_size=40))
def test_no_window_ever_holds_more_recoveries_than_the_limit(limit, gaps):
    recovery, budget, now, relaunches = Recovery(limit=limit), Budget(), 0.0, []
    for gap in gaps:
        now += gap
        if decide(Situation(now, recovery, budget, "it died")).action is Action.RECOVER:
            budget = spend(budget, recovery, now)
            relaunches.append(now)
        assert len([moment for moment in relaunches if moment > now - recovery.window]) <= limit
    assert bool(relaunches) == bool(gaps and limit)


def test_a_clean_reboot_gives_back_only_what_the_shutdown_cost():
    during = Budget(spent=(NOW - 1000, NOW - 5), halted="spent", halted_at=NOW - 2)
    assert forgive_reboot(during, NOW) == Budget(spent=(NOW - 1000,), free=True)
    long_before = Budget(halted="a bad flag", halted_at=NOW - 1000)
    assert forgive_reboot(long_before, NOW) == long_before
    assert spend(Budget(free=True), Recovery(), NOW) == Budget()


@pytest.mark.parametrize(
    ("kinds", "clean"),
    [
        ("reboot shutdown", True),
        ("reboot reboot", False),
        ("reboot", None),
        ("", None),
        ("shutdown reboot", None),
    ],
)
def test_how_the_last_boot_ended(kinds, clean):
    lines = [f"{kind}   system boot  6.17.0-1032-nvid Tue Nov  3 09:14" for kind in kinds.split()]
    assert parse_last("\n".join([*lines, "", "wtmp begins Mon Nov  2 10:00:00 2026"])) is clean


def watch(loads, watts, answers, mhz=2400):
    """One reading a minute, as the daemon takes them. Gives the verdict and the number of probes."""
    vitals, probes = liveness.Liveness(last_good=0.0), 0
    for minute, load in enumerate(loads, 1):
        now = 60.0 * minute
        vitals = liveness.after_reading(vitals, load, now)
        stuck = liveness.stuck_for(vitals, now)
        if stuck >= STALL and liveness.why_to_wait([[ClockSample("P0", mhz, watts)]], stuck, STALL):
            continue
        if stuck >= STALL or liveness.needs_probe(vitals, now, STALL):
            vitals, probes = (
                liveness.after_probe(vitals, None if answers else "timed out", 2, now, now),
                probes + 1,
            )
            vitals = liveness.judge(vitals, now, STALL)
    return bool(vitals.hung), probes


HELD, IDLE = [Load(1, 7, 7)] * 15, [Load(0, 7, 7)] * 15


@pytest.mark.parametrize(
    ("loads", "watts", "answers", "mhz", "hung"),
    [
        pytest.param(HELD, 20, False, 2400, True, id="a deadlock that looks busy"),
        pytest.param(IDLE, 20, False, 2400, True, id="a dead collective under an idle server"),
        pytest.param([None] * 15, None, False, 2400, True, id="a frozen server"),
        pytest.param(HELD[:5], 20, False, 2400, False, id="not yet for long enough"),
        pytest.param(HELD, 46, False, 2400, False, id="a long prefill"),
        pytest.param(HELD, 12, False, 507, False, id="a long prefill at a stuck clock"),
        pytest.param(HELD * 3, 12, False, 507, True, id="a deadlock at a stuck clock"),
        pytest.param(HELD, 12, True, 2400, False, id="a gauge that stuck at one"),
    ],
)
def test_hangs(loads, watts, answers, mhz, hung):
    assert watch(loads, watts, answers, mhz)[0] == hung


@given(
    st.lists(st.tuples(st.integers(1, 64), st.integers(1, 9999)), min_size=1, max_size=30), st.floats(0, 99)
)
def test_a_server_that_makes_tokens_is_never_probed_and_never_hung(minutes, watts):
    totals = [sum(tokens for _, tokens in minutes[: count + 1]) for count in range(len(minutes))]
    loads = [Load(requests, total, total) for (requests, _), total in zip(minutes, totals, strict=True)]
    assert watch(loads, watts, answers=False) == (False, 0)


@pytest.mark.parametrize(("generated", "used"), [(2, False), (3, True)])
def test_only_tokens_beyond_a_probes_own_are_use(generated, used):
    probed = liveness.after_probe(liveness.Liveness(0.0, 30.0, Load(0, 0, 0)), None, 2, 60, 61)
    assert (liveness.after_reading(probed, Load(0, generated, generated), 62).idle == 0) == used


QUIET = Load(0, 7, 7)


@pytest.mark.parametrize(
    ("loads", "passed_on", "idle"),
    [
        pytest.param([QUIET] * 4, 0, 30, id="seen idle"),
        pytest.param([None] * 4, 0, 0, id="never readable"),
        pytest.param([QUIET, QUIET, None, None, QUIET, QUIET], 0, 20, id="it stands still in a gap"),
        pytest.param([QUIET, QUIET, None, Load(0, 9, 9)], 0, 0, id="used during the gap"),
        pytest.param([Load(None)] * 4, 1, 0, id="only the gateway counts the request"),
    ],
)
def test_only_idleness_that_was_seen_counts(loads, passed_on, idle):
    vitals = liveness.Liveness(0.0)
    for number, load in enumerate(loads):
        vitals = liveness.after_reading(vitals, load, 10.0 * number, passed_on)
    assert vitals.idle == idle


def test_a_request_that_a_hung_engine_does_not_count_is_noticed_by_the_gateways_count():
    vitals = liveness.after_reading(liveness.Liveness(100.0, load=QUIET), QUIET, 100, passed_on=1)
    assert [liveness.needs_probe(vitals, now, 90) for now in (105, 110)] == [False, True]
    assert liveness.probe_deadline(vitals, 110, 90) == 60
    failed = liveness.after_probe(vitals, "timed out", 2, 110, 170)
    assert liveness.probe_deadline(failed, 170, 90) == 20
    assert not liveness.judge(failed, 189, 90).hung
    assert liveness.judge(failed, 190, 90).hung
    # A slow reader keeps its request open at the gateway long after the engine has finished.
    assert not liveness.judge(liveness.after_probe(vitals, None, 2, 110, 111), 999, 90).hung


def test_a_conversation_keeps_its_cache_until_there_is_a_doubt_or_it_is_long_over():
    used = liveness.after_reading(liveness.Liveness(0.0, load=QUIET), Load(0, 99, 99), 10)
    assert [liveness.spares_cache(used, now, STALL) for now in (70, 1800, 1810)] == [True, True, False]
    assert liveness.spares_cache(liveness.after_probe(used, None, None, 70, 70), 130, STALL)
    assert not liveness.spares_cache(liveness.after_probe(used, "timed out", None, 70, 130), 130, STALL)
    probed = liveness.after_reading(liveness.after_probe(used, None, 2, 1810, 1811), Load(0, 101, 101), 1812)
    assert not liveness.spares_cache(probed, 1872, STALL), "it holds nothing but our own probe"


def releases(text):
    """Such as `a+ b- a`: each a profile with its mark, in the order of their last use."""
    marks = {"+": Mark.GOOD, "-": Mark.BAD}
    words = enumerate(text.split(), 1)
    return [ReleaseEntry(number, word[0], number, number, mark=marks.get(word[-1])) for number, word in words]


@pytest.mark.parametrize(
    ("history", "target"),
    [("a+ a+ a", 2), ("a+ b+ a", 1), ("a+ a- a+", 1), ("b+ c+ c a", 2), ("a b- a+", None)],
)
def test_where_a_rollback_goes(history, target):
    entries = releases(history)
    assert getattr(rollback_target(entries, entries[-1].id), "id", None) == target


@given(st.lists(st.sampled_from(["a", "a+", "a-", "b", "b+"]), min_size=1, max_size=30), st.data())
def test_pruning_is_bounded_and_spares_the_running_release_and_its_way_back(words, data):
    entries = releases(" ".join(words))
    running = data.draw(st.sampled_from(entries)).id
    kept = worth_keeping(entries, [running], 1)
    target = rollback_target(entries, running)
    assert running in kept
    assert target is None or target.id in kept
    assert len(kept) <= 6

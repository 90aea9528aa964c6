"""The pure decisions about layers: claims, the way back, the fallback's return and the steady clock."""

import pytest

from sparkctl.clock import Clocks
from sparkctl.policy.fallback import may_return
from sparkctl.policy.layers import undone
from sparkctl.store.records import Cause, Claim, Layer
from sparkctl.store.steady_clock import SteadyClock


@pytest.mark.parametrize(
    ("one", "other", "common"),
    [
        (Claim(nodes=("a",)), Claim(nodes=("b",)), None),
        (Claim(nodes=("a", "b")), Claim(nodes=("b",)), "b"),
        (Claim(workloads=("llm",)), Claim(workloads=("llm",)), "llm"),
        (Claim(shared_layers=("profile",)), Claim(shared_layers=("profile",)), None),
        (Claim(layers=("profile",)), Claim(shared_layers=("profile",)), "the active profile"),
        (Claim(layers=("added:comfy",)), Claim(layers=("added:comfy",)), "comfy"),
    ],
)
def test_claims_meet_in_either_order(one, other, common):
    assert one.meets(other) == other.meets(one) == common


def test_undoing_a_down_leaves_what_another_command_stopped_meanwhile():
    assert undone(Layer(1, ("a", "b")), target=Layer(1, ("a",)), before=Layer(1)) == Layer(1, ("b",))
    assert undone(Layer(2, ("b",)), target=Layer(2), before=Layer(1, ("a",))) == Layer(1, ("a",))


@pytest.mark.parametrize(
    ("returns", "gave_up", "wait"),
    [
        ([], False, 60),
        ([-10], False, 120),
        ([-10] * 50, False, 3600),
        ([-30_000] * 50, False, 60),
        ([], True, 900),
    ],
)
def test_the_wait_before_a_fallback_ends(returns, gave_up, wait):
    cause = Cause("why", 0, gave_up)
    assert [may_return(now, cause, 0, returns, window=900) for now in (wait - 1, wait)] == [False, True]


@pytest.mark.parametrize(
    ("wall", "uptime", "boot", "expected"),
    [
        (99_999, 170, "first", 1070),  # the wall clock stepped while no daemon ran
        (5300, 20, "second", 1700),  # a reboot, with the step that the first daemon saw
        (0, 20, "second", 1000),  # a reboot with no clock yet never goes back
    ],
)
def test_the_steady_clock_after_a_restart(wall, uptime, boot, expected):
    readings = [1000]
    first = SteadyClock(Clocks(lambda: readings[-1], lambda: 100, "first"), None)
    readings.append(4600)
    stored = first.record_if_changed(None)
    assert (first.now(), first.to_wall(1000), first.record_if_changed(stored)) == (1000, 4600, None)
    assert SteadyClock(Clocks(lambda: wall, lambda: uptime, boot), stored).now() == expected

"""The guard's decision, on published traces and on generated ones. Sizes are GiB and times are seconds."""

import itertools
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.node.guard.decision import Guarded, decide
from sparkctl.node.guard.escalation import Escalation
from sparkctl.node.guard.trend import next_look
from sparkctl.wire.guard import GuardSettings, Sample, thresholds

GIB = 2**30
CLASSES = {"comfy": "burst", "job": "burst", "speech": "always-on", "tiny": "burst"}
SETTINGS = GuardSettings(classes=CLASSES)
SPEECH = Guarded("speech", "speech", started=1)
MODEL = Guarded("model", "model", started=2)
LOADING = MODEL._replace(loading=True)
COMFY = Guarded("comfy", "comfy", started=3, unloads=True)
JOB = Guarded("job", "job", started=4)
TINY = Guarded("tiny", "tiny", started=5, holds_at_most=30 * 2**20)
EVERYONE = [SPEECH, MODEL, COMFY, JOB]
seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)


class Taken(NamedTuple):
    what: str
    time: float
    available: float
    reason: str


def line(*points):
    """Straight lines between (time, value) points."""

    def at(time):
        for (start, first), (end, last) in itertools.pairwise(points):
            if start <= time < end:
                return first + (last - first) * (time - start) / (end - start)
        return points[-1][1]

    return at


def replay(
    available, ranks, seconds, *, free=None, cached=0, min_free=0, fails=(), guard=SETTINGS, pools=False
):
    """Every decision, on a trace that no action changes. `free` is all that is available unless given."""
    ladder, time, taken = Escalation(), 0.0, []
    while time < seconds:
        sizes = (available(time), (free or available)(time), cached)
        ladder.see(Sample(time, *(int(size * GIB) for size in sizes)), guard)
        if decision := decide(ladder.samples, guard, ranks, ladder.steps, min_free * GIB, pools):
            what = " ".join([decision.rung, *(rank.id for rank in decision.ranks)])
            taken.append(Taken(what, time, sizes[0], decision.reason))
            ladder.finish(ladder.take(decision), worked=what not in fails)
        time += next_look(ladder.samples, thresholds(guard)[1])
    return taken


def done(taken):
    return [step.what for step in taken if step.what not in ("warn", "spare")]


def steady(value):
    return lambda _: value


def test_a_request_that_holds_free_memory_low_is_left_alone():
    free = line(*enumerate(mib / 1024 for mib in (1466, 1362, 1423, 1311, 1222)))
    assert replay(steady(7000 / 1024), [MODEL], 5, free=free, cached=6) == []


@pytest.mark.parametrize("available", [4, 6.5, 9])
def test_a_healthy_server_with_little_to_spare_is_left_alone(available):
    assert replay(steady(available), [SPEECH, MODEL], 20, free=steady(0.9), cached=available - 1) == []


def test_a_server_that_grows_quickly_but_has_room_is_left_alone():
    assert replay(line((0, 12), (3, 7.5), (5, 4.6)), [MODEL, COMFY], 10) == []


def test_a_start_that_makes_the_driver_complain_only_has_its_cache_dropped():
    # The driver logs its out-of-memory line in good starts too, so the kernel's log is no input at all.
    taken = replay(steady(32), [LOADING], 3, free=steady(0.9), cached=31)
    assert done(taken) == ["drop-caches"] * 3
    assert taken[0].reason == "0.9 GiB was free during the load"


WEDGE = line((0, 34), (1, 34), (2.5, 12.7), (3.39, 0))  # published as far as 12.7, and continued at that rate


def test_the_fall_before_a_wedge_stops_a_lone_model_at_the_limit():
    (stop,) = [step for step in replay(WEDGE, [LOADING], 3.3) if step.what != "warn"]
    assert stop.what == "stop model"
    assert 2.5 < stop.available < 3
    assert "falling by 14.3 GiB a second" in stop.reason


def test_the_fall_before_a_wedge_is_headed_off_when_a_render_runs():
    unload, stop = replay(WEDGE, [MODEL, COMFY], 3)[:2]
    assert (unload.what, stop.what) == ("unload comfy", "stop comfy")
    assert unload.available > 12.7
    assert stop.available > 6


def test_a_load_that_falls_as_fast_and_ends_at_its_reserve_stops_nothing():
    assert done(replay(line((0, 34), (2, 5)), [LOADING, JOB], 5)) == []


@pytest.mark.parametrize(("free", "min_free"), [(1, 0), (6, 4)])
def test_17_gb_that_is_mostly_cache_is_reclaimed_beside_a_render(free, min_free):
    taken = replay(steady(15.8), [MODEL, COMFY], 0.5, free=steady(free), cached=14, min_free=min_free)
    assert done(taken) == ["drop-caches"]
    assert "14.0 GiB of page cache" in taken[0].reason


def test_it_is_reclaimed_for_a_stranger_only_once_memory_is_being_taken():
    (drop,) = replay(line((0, 18), (5, 18), (6, 15.8)), [MODEL], 6, free=steady(1), cached=14)
    assert drop.what == "drop-caches"
    assert drop.time > 5


def test_a_cache_that_will_not_go_interrupts_a_growing_render_and_stops_nothing():
    stuck = {"free": steady(1), "cached": 14, "fails": ["drop-caches"]}
    assert done(replay(steady(15.8), EVERYONE, 20, **stuck)) == ["drop-caches"]
    assert done(replay(line((0, 20), (4, 15)), EVERYONE, 20, **stuck)) == ["drop-caches", "unload comfy"]


def test_one_large_allocation_is_no_trend():
    assert replay(lambda time: 30 if time < 1 else 5, EVERYONE, 3) == []


def test_a_slow_leak_climbs_every_rung_in_order():
    guard = GuardSettings(act=8 * GIB, classes=CLASSES)
    taken = replay(line((0, 10), (60, 4.2)), EVERYONE, 61, cached=2, fails=["drop-caches"], guard=guard)
    rungs = ["unload comfy", "stop job", "stop comfy", "stop model", "stop speech", "helpless"]
    assert done(taken)[0] == "drop-caches"
    assert [what for what in done(taken) if what != "drop-caches"] == rungs


def test_late_memory_is_waited_for_while_nothing_more_is_taken():
    hard = GuardSettings(act=4 * GIB, classes=CLASSES)
    taken = [step for step in replay(steady(2.5), [MODEL, COMFY], 190, guard=hard) if step.what != "warn"]
    assert [(step.what, round(step.time)) for step in taken[:3]] == [
        ("unload comfy", 0),
        ("stop comfy", 5),
        ("stop model", 185),
    ]


def test_with_almost_nothing_left_all_burst_work_goes_at_once_and_the_wait_is_short():
    assert done(replay(steady(0.2), EVERYONE, 6)) == ["stop job comfy", "stop model"]


def test_a_rung_that_failed_is_not_waited_for():
    hard = GuardSettings(act=4 * GIB, classes=CLASSES)
    taken = replay(steady(2.5), [MODEL, COMFY], 1, fails=["unload comfy", "stop comfy"], guard=hard)
    assert done(taken) == ["unload comfy", "stop comfy", "stop model"]


def test_the_next_danger_starts_from_the_lowest_rung():
    dips = replay(lambda time: 2.5 if int(time) % 2 else 20, [MODEL, COMFY], 6)
    assert done(dips) == ["unload comfy"] * 3


def test_a_second_fall_is_not_blamed_on_a_stopped_rank_whose_memory_has_come_back():
    ladder = Escalation()

    def decision_at(time, available, ranks):
        ladder.see(Sample(time, int(available * GIB), int(available * GIB), 0), SETTINGS)
        return decide(ladder.samples, SETTINGS, ranks, ladder.steps)

    ladder.take(first := decision_at(0, 1, [MODEL, JOB]))
    assert (first.rung, first.ranks) == ("stop", (JOB,))
    # The stop has yet to report that it is done.
    decision_at(0.3, 30, [MODEL])
    second = decision_at(0.6, 1, [MODEL])
    assert (second.rung, second.ranks) == ("stop", (MODEL,))


def test_a_rank_that_holds_next_to_nothing_is_not_stopped():
    assert done(replay(steady(1), [TINY], 10)) == ["helpless"]
    assert done(replay(steady(1), [TINY, MODEL], 1)) == ["stop model"]


def test_one_low_sample_does_not_stop_a_model():
    hard = GuardSettings(act=6 * GIB)
    assert done(replay(lambda time: 5.9 if 1 <= time < 1.03 else 7, [MODEL], 2, guard=hard)) == []


@pytest.mark.parametrize("rank", [MODEL, LOADING, SPEECH])
@pytest.mark.parametrize("level", [1.5, 1.9, 2.9])
def test_a_server_that_arrives_below_the_limit_and_stays_there_runs_on(rank, level):
    taken = replay(lambda time: 100 if time < 1 else level, [rank], 10)
    assert [step.what for step in taken] == ["spare"]
    assert f"{rank.workload} keeps running unless memory falls fast, or below 1.2 GiB" in taken[0].reason


def test_the_cache_of_a_steady_server_is_dropped_once_and_not_every_half_minute():
    assert done(replay(steady(1.9), [MODEL], 70, cached=1.5)) == ["drop-caches"]


def test_burst_work_gives_way_and_the_steady_model_beside_it_stays():
    assert done(replay(steady(1.9), [MODEL, COMFY], 190)) == ["unload comfy", "stop comfy"]


def test_a_load_that_creeps_to_under_2_gib_is_left_to_finish():
    assert done(replay(line((0, 5), (10, 1.6)), [LOADING], 15)) == []


def test_a_slow_leak_is_stopped_at_the_floor_and_a_server_that_can_unload_is_asked_first():
    taken = replay(line((0, 1.9), (20, 1)), [MODEL._replace(unloads=True)], 20)
    unload, stop = (step for step in taken if step.what.endswith("model"))
    assert (unload.what, stop.what) == ("unload model", "stop model")
    assert unload.available > 1.45 and 1.2 < stop.available < 1.25


def test_a_fall_in_steps_is_stopped_before_the_step_that_would_end_it():
    taken = replay(lambda time: 4.6 - int(time), [MODEL], 4)
    assert [step.available for step in taken if step.what == "stop model"] == [pytest.approx(1.6)]


@pytest.mark.parametrize(("act", "level", "stopped"), [(1, 0.6, False), (1, 0.4, True), (6, 5.9, True)])
def test_a_lower_limit_lowers_the_floor_and_a_higher_one_is_hard(act, level, stopped):
    taken = replay(steady(level), [MODEL], 2, guard=GuardSettings(act=act * GIB))
    assert done(taken) == ["stop model"] * stopped


@pytest.mark.parametrize("pools", [False, True])
def test_a_pooling_driver_is_made_to_give_back_what_a_stop_freed(pools):
    taken = done(replay(steady(1), [MODEL, COMFY], 8, pools=pools))
    assert taken == ["stop comfy", *["drop-caches"] * 2 * pools]


def test_the_pool_is_left_alone_once_the_memory_is_back():
    taken = replay(lambda time: 1 if time < 0.5 else 20, [MODEL, COMFY], 8, pools=True)
    assert done(taken) == ["stop comfy"]


def test_a_warning_is_not_repeated_while_memory_hovers():
    assert [step.what for step in replay(lambda time: 3.5 + int(time) % 2 * 2, [MODEL], 20)] == ["warn"]


@pytest.mark.parametrize(
    ("warn", "act", "expected"),
    [(None, None, (4, 3)), (8, None, (8, 3)), (None, 6, (7, 6)), (2, None, (2, 2))],
)
def test_a_default_threshold_gives_way(warn, act, expected):
    given_ = GuardSettings(warn and warn * GIB, act and act * GIB)
    assert thresholds(given_) == tuple(size * GIB for size in expected)


def traces(least, most):
    values = st.lists(st.floats(least, most), min_size=2, max_size=8)
    return values.map(lambda found: line(*((index / 2, value) for index, value in enumerate(found))))


some_ranks = st.lists(st.sampled_from([*EVERYONE, TINY]), min_size=1, unique=True)
failures = st.lists(st.sampled_from(["drop-caches", "unload comfy"]))


@seeded
@given(traces(3, 60), traces(0, 3), st.integers(0, 50), some_ranks, failures)
def test_above_the_limit_only_burst_work_is_ever_touched(available, free, cached, ranks, fails):
    for step in replay(available, ranks, 4, free=free, cached=cached, fails=fails):
        assert not {"model", "speech", "tiny"} & set(step.what.split())


@seeded
@given(st.floats(3, 110), traces(0, 3), st.integers(0, 50), some_ranks, failures)
def test_low_free_memory_alone_touches_no_rank(available, free, cached, ranks, fails):
    assert set(done(replay(steady(available), ranks, 4, free=free, cached=cached, fails=fails))) <= {
        "drop-caches"
    }


@seeded
@given(traces(0, 20), some_ranks, failures)
def test_no_rank_is_stopped_while_a_lower_class_could_be(available, ranks, fails):
    order, stopped = {"job": 0, "comfy": 0, "model": 1, "speech": 2}, set()
    for step in replay(available, ranks, 4, cached=2, fails=fails):
        rung, *victims = step.what.split()
        for victim in victims if rung == "stop" else ():
            assert {rank.id for rank in ranks if order.get(rank.id, 3) < order[victim]} <= stopped
        stopped |= set(victims if rung == "stop" else ())


@seeded
@given(st.floats(0.3, 20), st.floats(5, 30), st.sampled_from([MODEL, LOADING, COMFY, JOB]), st.integers(0, 2))
def test_any_steady_fall_meets_a_stop_before_memory_runs_out(rate, start, rank, cached):
    taken = replay(line((0, start), (start / rate, 0)), [rank], start / rate, cached=cached)
    assert next(step for step in taken if step.what.startswith("stop")).available > 1


@seeded
@given(traces(1.5, 2.4), st.sampled_from([MODEL, LOADING, SPEECH]), st.integers(0, 2), st.booleans())
def test_no_wavering_between_1_5_and_2_4_gib_stops_a_server(available, rank, cached, pools):
    assert set(done(replay(available, [rank], 4, cached=cached, pools=pools))) <= {"drop-caches"}


@seeded
@given(st.floats(0.05, 15), st.floats(1.5, 2.9))
def test_a_fall_from_a_low_and_steady_level_is_stopped_in_time(rate, level):
    taken = replay(line((0, level), (2, level), (2 + level / rate, 0)), [MODEL], 2 + level / rate)
    assert next(step for step in taken if step.what == "stop model").available > 0.8

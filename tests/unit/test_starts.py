"""What counts as work in a start, how long it has left, and what it keeps for the next one."""

import pytest

from sparkctl.config.cluster import Node
from sparkctl.config.workload import Workload
from sparkctl.engines.logs.lines import fraction_in
from sparkctl.plan.release import PlacedWorkload
from sparkctl.policy.caches import keeps_tuning
from sparkctl.policy.stall import IdleSpan, has_stalled, sign_of_work
from sparkctl.policy.start_times import like_start, loader_advice, remember, seconds_left
from sparkctl.store.records import PhaseTime, StartTimes
from sparkctl.units import MIB
from sparkctl.wire.caches import CacheState
from sparkctl.wire.work import Work
from tests.support.logs import read_log

SHM = "(EngineCore pid=171) INFO 09-14 10:0{}:00 [shm_broadcast.py:681] No available shared memory broadcast block"


@pytest.mark.parametrize(
    ("first", "second", "is_work"),
    [
        (SHM.format(3), SHM.format(4), False),
        ("[ PENDING  ] Prepare kernels.  10.0s", "[ PENDING  ] Prepare kernels.  1m20s", False),
        (
            "[ PENDING  ] Load weights.  41.2 / 83.8 GiB  10.0s",
            "[ PENDING  ] Load weights.  41.2 / 83.8 GiB  20.0s",
            False,
        ),
        (
            "[ PENDING  ] Load weights.  41.2 / 83.8 GiB  10.0s",
            "[ PENDING  ] Load weights.  44.0 / 83.8 GiB  20.0s",
            True,
        ),
        (
            "shards:  15% Completed | 2/13 [00:50<04:37, 25.2s/it]",
            "shards:  15% Completed | 2/13 [01:50<09:37, 55s/it]",
            False,
        ),
        (
            "shards:  15% Completed | 2/13 [00:50<04:37, 25.2s/it]",
            "shards:  23% Completed | 3/13 [01:10<04:00, 24s/it]",
            True,
        ),
        (
            "NCCL INFO failed, retrying 1/35 after 100 msec",
            "NCCL INFO failed, retrying 2/35 after 200 msec",
            False,
        ),
        (
            "[W914 10:00:01.123 socket.cpp:1] waited 60 seconds",
            "[W914 10:01:01.456 socket.cpp:1] waited 120 seconds",
            False,
        ),
        ("2026-09-14T10:00:01Z waiting for peers", "2026-09-14T10:00:11Z waiting for peers", False),
        ('INFO: 10.0.0.1:41474 - "GET /health" 503', 'INFO: 10.0.0.1:41488 - "GET /health" 503', False),
        ("Waiting for rank 1 (4)", "Waiting for rank 1 (5)", False),
        ("Compiling layer 4", "Compiling layer 5", True),
    ],
)
def test_a_line_that_differs_only_by_a_clock_is_no_work(first, second, is_work):
    assert read_log("vllm", [first, "another process's line", second]).new_lines == 2 + is_work


@pytest.mark.parametrize(
    ("now", "is_work"),
    [
        (Work(), False),
        (Work(compilers=("cicc",)), True),
        (Work(cache=1), True),
        (Work(disk=5 * MIB), True),
        (Work(disk=MIB), False),
        (Work(disk=-90 * MIB), False),
        (Work(network=50 * MIB), True),
        (Work(network=MIB), False),
    ],
)
def test_the_signs_of_work_in_five_seconds(now, is_work):
    assert bool(sign_of_work(Work(), now, 5.0)) == is_work


@pytest.mark.parametrize(
    ("still", "stalled"),
    [
        (IdleSpan(299, must_meet=True), False),
        (IdleSpan(300, must_meet=True), True),
        (IdleSpan(2000, must_meet=False), False),
        (IdleSpan(300, must_meet=False, is_waiting=True), True),
        (IdleSpan(61, must_meet=True, is_waiting=True), False),
        (IdleSpan(61, must_meet=False, has_erred=True), True),
    ],
)
def test_when_stillness_is_a_stall(still, stalled):
    assert has_stalled(still, 300) == stalled


def test_a_repeated_line_is_quoted_once_after_what_led_to_the_wait():
    log = read_log("vllm", ["Compiling layer 4", *(SHM.format(minute % 10) for minute in range(30))])
    assert list(log.last_lines) == ["Compiling layer 4", SHM.format(9)]


def test_a_warning_is_forgotten_once_its_rank_goes_on():
    warning = "[2026-09-14 10:00:01 TP0] The memory capacity is unbalanced. Some GPUs may be occupied"
    assert read_log("sglang", [warning]).ends_in_an_error
    assert not read_log("sglang", [warning, "[2026-09-14 10:00:05 TP0] Load weight begin."]).ends_in_an_error
    # A command's phases are unknown, so any ordinary line counts, and no line of an error's report does.
    assert not read_log("command", [warning, "reading the weights"]).ends_in_an_error
    report = ["", "Traceback (most recent call last):", '  File "a.py", line 1', "EOFError", "shutting down"]
    assert read_log("command", [warning, *report]).ends_in_an_error
    assert read_log("llama.cpp", ["Failed to connect to 10.0.0.2:50052", "loading model"]).must_not_go_on


@pytest.mark.parametrize(
    ("line", "fraction"),
    [
        ("Loading safetensors checkpoint shards:  15% Completed | 2/13 [00:50<04:37, 25.2s/it]", 0.15),
        ("Capturing CUDA graphs (FULL):  50%|█████     | 3/6 [00:04<00:04,  1.41s/it]", 0.5),
        ("[ PENDING  ] Load weights.  20.0 / 80.0 GiB  10.0s", 0.25),
        ("GPU KV cache usage: 7.0%, Prefix cache hit rate: 0.0%", None),
    ],
)
def test_a_bar_gives_its_fraction(line, fraction):
    assert fraction_in(line) == fraction


def phases(text):
    return [PhaseTime(name, float(seconds)) for name, seconds in (part.split("=") for part in text.split())]


@pytest.mark.parametrize(
    ("so_far", "fraction", "left"),
    [
        ("start=10", None, 20 + 300 + 40 + 100 + 50),
        ("start=90 load=100", None, 200 + 40 + 100 + 50),
        ("start=30 load=100", 0.5, 100 + 40 + 100 + 50),
        ("start=30 load=100", 0.01, 200 + 40 + 100 + 50),
        ("start=30 load=400", None, 40 + 100 + 50),
        ("start=30 load=700", None, None),
        ("start=30 load=300 warm=40 graphs=100 warm=10", None, 40),
        ("start=30 load=300 compile=5", None, None),
        ("start=30 load=300 compile=500 graphs=0", None, 150),
    ],
)
def test_the_time_left_follows_the_last_start(so_far, fraction, left):
    assert (
        seconds_left(phases("start=30 load=300 warm=40 graphs=100 warm=50"), phases(so_far), fraction) == left
    )


def test_the_like_start_has_the_same_cache_and_then_the_same_settings():
    cold, warm, sibling = (
        StartTimes(identity, "qwen", is_cold, ())
        for identity, is_cold in (("a", True), ("a", False), ("b", False))
    )
    assert like_start([warm, sibling, cold], "a", "qwen", cold=False) is warm
    assert like_start([warm, sibling, cold], "new", "qwen", cold=False) is sibling
    assert like_start([cold], "a", "qwen", cold=False) is cold
    assert like_start([warm], "a", "qwen", cold=True) is None
    assert like_start([warm], "new", "glm", cold=False) is None
    assert remember([warm, cold], warm) == [cold, warm]


@pytest.mark.parametrize(
    ("engine", "args", "seconds", "advised"),
    [
        ("vllm", [], 521, "--safetensors-load-strategy eager"),
        ("vllm", [], 20, None),
        ("vllm", ["--load-format", "nvfp4_csf"], 521, None),
        ("sglang", [], 343, "--weight-loader-disable-mmap"),
        ("llama.cpp", [], 90, "--load-mode none"),
        ("llama.cpp", ["--no-mmap"], 90, None),
        ("flare", [], 521, None),
    ],
)
def test_a_slow_load_gets_a_faster_loader_suggested(engine, args, seconds, advised):
    placed = PlacedWorkload(name="llm", settings=Workload(engine=engine, args=args), nodes=(Node(name="a"),))
    advice = loader_advice(placed, [PhaseTime("load weights", seconds), PhaseTime("compile", 900)], None)
    assert advised in advice if advised else advice is None


@pytest.mark.parametrize(
    ("ranks", "after_a_stall", "kept"),
    [
        ([(0, True), (0, True)], True, True),
        ([(1, True), (1, True)], False, True),
        ([(1, True), (1, True)], True, False),
        ([(1, True), (0, True)], False, False),
        ([(1, False), (0, True)], False, False),
        ([(1, False), (1, False)], False, False),
    ],
)
def test_tuning_is_kept_on_all_ranks_or_on_none(ranks, after_a_stall, kept):
    assert keeps_tuning([CacheState(False, *rank) for rank in ranks], after_a_stall=after_a_stall) == kept

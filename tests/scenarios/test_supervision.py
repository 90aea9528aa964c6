"""It stays up by itself, and leaves alone what is healthy."""

import pytest

from tests.support.profiles import small

STALL = {"stall": "1s"}


def starts(owner):
    return [len(spark.record("start")) for spark in owner.sparks]


def test_a_dead_rank_is_recovered_until_the_stored_budget_is_spent(owner):
    owner.profile("it", llm=small("vllm", nodes=2, recovery={"limit": 2}))
    owner.run("up", "it")

    owner.run("pause")
    owner["spark-b"].inject("kill-rank")
    assert (
        "rank 1 on spark-b was killed by signal 9"
        in owner.json("status", exit=1)["workloads"][0]["reasons"][0]
    )
    owner.hears("waiting", "supervision is paused")
    assert starts(owner) == [1, 1]
    owner.run("resume")
    owner.hears("recovered")
    assert "simulated" in owner.chat()

    owner.kill_daemon()
    owner["spark-a"].inject("kill-rank")
    owner.hears("recovering", "recovery 2 of 2 in 1h")
    owner.until("ready")
    owner["spark-b"].inject("kill-rank")
    owner.hears("failed", "its 2 recoveries in 1h are spent")

    owner.kill_daemon()
    owner.stays(lambda status: status["state"] == "failed")
    assert (starts(owner), owner.nothing_runs()) == ([3, 3], True)
    assert owner.json("up")["state"] == "ready"


@pytest.mark.parametrize("busy", [True, False], ids=["with a request held", "idle"])
def test_a_hang_behind_a_green_health_is_recovered(owner, busy):
    owner.profile("it", llm=small("vllm", nodes=2, timeouts=STALL))
    owner.run("up", "it")

    owner["spark-b"].inject("hang-rank")
    if busy:
        owner.in_background(owner.chat)

    assert "no GPU at work, and a probe failed" in owner.hears("recovering", "it hangs")
    owner.until("ready")
    assert "simulated" in owner.chat()


def test_a_long_prefill_and_a_long_answer_are_left_alone(owner):
    owner.profile("it", llm=small("vllm", nodes=2, timeouts=STALL))
    owner.run("up", "it")

    for spark in owner.sparks:
        spark.inject("long-prefill")
    answer = owner.in_background(owner.chat)
    assert "draws 46 W" in owner.hears("slow")
    for spark in owner.sparks:
        spark.inject("slow-answer")
        spark.fix("long-prefill")
    before = owner.metric("vllm:generation_tokens_total")
    owner.stays(lambda status: status["state"] == "ready", looks=15)
    assert owner.metric("vllm:generation_tokens_total") > before
    for spark in owner.sparks:
        spark.fix()

    assert "simulated" in answer.result()
    assert starts(owner) == [1, 1]


@pytest.mark.lab_too
def test_a_worker_that_lost_power_comes_back_with_another_gid_index(owner):
    owner.configure(nodes=["spark-a", {"name": "spark-b", "clock_cap_mhz": 2200}], kernel_min_free="1GiB")
    owner.profile("it", llm=small("vllm", in_docker=True, nodes=2))
    owner.run("up", "it")
    worker = owner["spark-b"]

    worker.inject("crash")
    worker.inject("gid", index=6)
    worker.inject("no-address")
    owner.until("unknown")
    assert owner.pids()["spark-a"]
    worker.fix("crash")
    assert "did not shut down cleanly; GPU clock: 208 MHz at rest" in owner.hears("rebooted")
    owner.hears("waiting", "the roce check fails")
    worker.fix("no-address")

    assert "was lost in a reboot; relaunching (recovery 1 of 3" in owner.hears("recovering")
    owner.until("ready")
    assert "simulated" in owner.chat()
    assert worker.record("start")[-1]["env"]["NCCL_IB_GID_INDEX"] == "6"
    assert [len(spark.containers()) for spark in owner.sparks] == [1, 1]
    assert [len(worker.record(kind)) for kind in ("min_free", "clock_cap")] == [2, 2]


def test_a_clean_reboot_of_everything_is_free_and_a_slow_node_is_used_and_named(owner):
    owner.profile("it", llm=small("flare", nodes=2, recovery={"limit": 0}))
    owner.run("up", "it")

    owner.kill_daemon()
    owner["spark-a"].inject("stuck-clock")
    owner["spark-b"].inject("driver", version="615.71.09")
    for spark in owner.sparks:
        spark.inject("clean-reboot")

    reasons = "\n".join(owner.until("degraded")["workloads"][0]["reasons"])
    assert "at no cost after a clean reboot" in owner.hears("recovering")
    assert "spark-a: the GPU is stuck at 507 MHz" in reasons
    assert "spark-b: the driver is 615.71.09" in reasons

    owner.run("down")
    owner["spark-a"].inject("reboot")
    owner.hears("rebooted", count=3)
    owner.stays(lambda status: status["state"] == "stopped")


def test_a_node_that_is_only_cut_off_keeps_its_ranks(owner):
    owner.profile("it", llm=small("vllm", nodes=2, timeouts=STALL))
    owner.run("up", "it")
    pids = owner.pids()

    for spark in owner.sparks:
        spark.inject("unplug")
        owner.until("unknown")
        owner.stays(lambda status: status["state"] == "unknown")
        spark.fix()
        owner.until("ready")

    assert owner.pids() == pids


def test_a_controller_that_was_taken_over_from_keeps_its_hands_off(owner, tmp_path):
    owner.run("up", "qwen-tp2")
    rival = owner.another_controller(tmp_path / "rival")

    assert "takes its orders from another sparkctl" in rival.run("up", "qwen-tp2", exit=3).stderr
    rival.run("up", "qwen-tp2", "--take-over")
    owner.until("unknown")
    owner.run("down", exit=3)
    owner["spark-b"].inject("kill-rank")

    rival.hears("recovered")
    assert owner.events("recovering") == []
    assert starts(owner) == [2, 2]

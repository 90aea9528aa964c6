"""It stays up by itself, within its budget, and leaves alone what is healthy."""

import pytest

from sparkctl.wire.caches import OpenCache
from sparkctl.wire.requests import Http, Start, Tune
from tests.control.owner import FAILED, HOUR, REFUSED
from tests.support.facts import A0, B0
from tests.support.profiles import small

STALL = 300


@pytest.fixture
def serving(owner):
    owner.profile("it", llm=small("vllm", nodes=2))
    owner.run("up", "it")
    return owner


def test_a_dead_rank_is_recovered_until_the_stored_budget_is_spent(serving):
    owner = serving
    for count, node in enumerate(("spark-b", "spark-a", "spark-b"), start=1):
        owner[node].kill()
        owner.hears("recovered", count)
        assert owner["spark-a"].rank().works()
        owner.crash()
    owner["spark-a"].kill()
    owner.hears("failed")
    owner.crash()
    owner.wait(HOUR + 60)

    assert owner.kinds("recovering", "recovered", "failed") == ["recovering", "recovered"] * 3 + ["failed"]
    assert (owner.status()["state"], owner.starts(), owner.nothing_runs()) == ("failed", [4, 4], True)
    assert owner.json("up")["state"] == "ready"
    owner["spark-a"].kill()
    owner.hears("recovered", 4)


def test_a_recovery_stops_counting_once_its_window_has_passed(owner):
    owner.profile("it", llm=small("vllm", recovery={"limit": 1, "window": "2m"}))
    owner.run("up", "it")
    for count in (1, 2):
        owner.wait(121)
        owner["spark-a"].kill()
        owner.hears("recovered", count)
    owner["spark-a"].kill()
    owner.hears("failed")


def test_a_pause_names_the_dead_rank_and_recovers_nothing_until_it_ends(serving):
    owner = serving
    owner.run("pause")
    owner["spark-b"].kill()
    owner.wait(3 * STALL)
    (llm,) = owner.json("status", exit=FAILED)["workloads"]
    assert [rank["state"] for rank in llm["ranks"]] == ["ready", "failed"]
    assert "rank 1 on spark-b was killed by signal 9" in llm["reasons"][0]
    assert (owner.kinds("waiting", "recovering"), owner.starts()) == (["waiting"], [1, 1])
    owner.run("resume")
    owner.hears("recovered")


@pytest.mark.parametrize("open_requests", [1, 0], ids=["with a request held", "idle"])
def test_a_hang_behind_a_green_health_is_recovered_after_the_stall_time(serving, open_requests):
    owner, began = serving, serving.now
    owner["spark-b"].hang()
    owner["spark-a"].rank().open_requests = open_requests
    recovering = owner.hears("recovering")
    assert "it hangs" in recovering["message"]
    assert STALL <= recovering["time"] - began < 2 * STALL
    owner.until("ready")
    assert owner["spark-a"].rank().works()


def test_a_long_prefill_and_a_long_answer_are_left_alone_and_never_probed(serving):
    owner, head = serving, serving["spark-a"].rank()
    tokens, head.open_requests, head.in_prefill = head.tokens, 1, True
    owner.wait(2 * STALL)
    assert "46 W" in owner.hears("slow")["message"]
    head.in_prefill = False
    with owner.loop.waiting():
        for _ in range(6):
            head.tokens += 1
            owner.wait(STALL / 3)
    assert head.tokens == tokens + 6
    assert (owner.status()["state"], owner.starts(), owner.kinds("slow")) == ("ready", [1, 1], ["slow"])


def test_a_worker_that_lost_power_is_waited_for_and_its_gid_index_is_read_again(owner):
    owner.configure(nodes=["spark-a", {"name": "spark-b", "clock_cap_mhz": 2200}], kernel_min_free="1GiB")
    owner.profile("it", llm=small("vllm", in_docker=True, nodes=2))
    owner.run("up", "it")
    head, worker = owner.sparks
    worker.power_off()
    owner.until("unknown")
    owner.wait(2 * STALL)
    assert head.running()

    worker.gid_indexes = {}
    worker.power_on()
    assert "did not shut down cleanly; GPU clock: 208 MHz at rest" in owner.hears("rebooted")["message"]
    assert "roce" in owner.hears("waiting")["message"]
    assert worker.asked(Tune) == [Tune(2**30, 2200)] * 2

    worker.gid_indexes = {A0: 6}
    owner.wait(30)
    assert owner.starts() == [1, 1], "the second rail may get its address a little later"
    worker.gid_indexes = {A0: 6, B0: 6}
    assert "was lost in a reboot; relaunching (recovery 1 of 3" in owner.hears("recovering")["message"]
    owner.until("ready")
    assert worker.rank().env["NCCL_IB_GID_INDEX"] == "6"


def test_a_clean_reboot_of_everything_is_free_and_a_slow_node_is_used_and_named(owner):
    owner.profile("it", llm=small("flare", nodes=2, recovery={"limit": 0}))
    owner.run("up", "it")
    owner.kill_daemon()
    owner["spark-a"].clock_mhz, owner["spark-b"].driver = 507, "615.71.09"
    for spark in owner.sparks:
        spark.reboot(cleanly=True)
    owner.until("degraded")
    stuck, driver = owner.reasons()
    assert stuck.startswith("spark-a") and "507 MHz" in stuck
    assert driver.startswith("spark-b") and "615.71.09" in driver

    owner.run("down")
    owner["spark-a"].reboot()
    owner.hears("rebooted", 3)
    owner.wait(HOUR)
    assert (owner.status()["state"], owner.starts()) == ("stopped", [2, 2])


@pytest.mark.parametrize("node", ["spark-a", "spark-b"])
def test_a_node_that_is_only_cut_off_keeps_its_ranks(serving, node):
    owner, ranks = serving, serving.ranks()
    owner[node].unplug()
    owner.wait(3 * STALL)
    assert owner.status()["state"] == "unknown"
    owner[node].plug_in()
    owner.until("ready")
    owner.wait(STALL + 60)
    assert owner.ranks() == ranks
    assert owner.kinds("unreachable", "reachable", "recovering") == ["unreachable", "reachable"]


def test_a_controller_that_was_taken_over_from_keeps_its_hands_off(serving):
    owner, rival = serving, serving.cluster.owner()
    assert "controller on spark-a" in rival.run("up", "it", exit=REFUSED).stderr
    rival.run("up", "it", "--take-over")
    owner.until("unknown")
    owner.run("down", exit=REFUSED)
    owner["spark-b"].kill()
    rival.hears("recovered")

    rival.kill_daemon()
    probes = len(owner["spark-a"].asked(Http))
    owner.wait(2 * STALL)
    assert len(owner["spark-a"].asked(Http)) == probes
    assert (owner.events("recovering"), owner.starts()) == ([], [2, 2])


def test_one_model_recovers_while_another_loads_on_other_nodes(sparks):
    owner = sparks(4)
    owner.profile("both", left=small("vllm", nodes=2), right=small("vllm", nodes=["spark-c", "spark-d"]))
    owner.run("up", "both")
    assert [spark.workloads() for spark in owner.sparks] == [["left"], ["left"], ["right"], ["right"]]

    owner["spark-d"].holds_load = True
    restart = owner.begin("restart", workload="right")
    owner.wait_for(lambda: len(owner["spark-d"].asked(Start)) == 2)
    owner["spark-b"].kill()
    assert owner.hears("recovered")["workload"] == "left"
    assert owner.workloads() == {"left": "ready", "right": "starting"}
    owner["spark-d"].holds_load = False
    owner.finish(restart)


def test_a_model_that_the_guard_stopped_is_recovered_and_a_burst_stays_down(owner):
    owner.run("up", "image-burst")
    spark, model = owner["spark-a"], owner["spark-a"].rank("qwen")
    owner.kill_daemon()
    owner.wait(1)
    spark.guard_stops("comfy")
    assert owner.hears("failed")["workload"] == "comfy"
    owner.wait(120)
    assert (owner.workloads(), spark.running()) == ({"qwen": "ready", "comfy": "failed"}, [model])
    assert owner.events("guard")[-1]["samples"]
    assert "stopped comfy" in owner.status()["nodes"][0]["guard_action"]["message"]

    spark.guard_stops("qwen")
    assert owner.hears("recovered")["workload"] == "qwen"


def test_a_guard_stop_points_to_why_and_is_no_problem_after_down(owner):
    owner.run("up", "qwen-tp2")
    owner["spark-b"].guard_stops("qwen")
    owner.hears("recovered")
    [problem] = owner.status()["problems"]
    assert problem["code"] == "guard_acted" and "`sparkctl why`" in problem["remedy"]
    assert "memory guard" not in owner.run("down").stdout
    assert owner.status()["problems"] == []


def test_a_secret_that_goes_between_the_checks_and_the_start_only_delays_a_recovery(owner):
    spark, key = owner["spark-a"], owner.home / "hf.key"
    key.write_text("hf_secret")
    owner.profile("it", llm=small("vllm", env={"HF_TOKEN": {"file": "../hf.key"}}))
    owner.run("up", "it")
    gate = spark.hold(OpenCache)
    spark.kill()
    owner.wait_for(lambda: gate.held)
    key.unlink()
    gate.release()
    assert "cannot read llm's secret" in owner.hears("waiting")["message"]
    key.write_text("hf_secret")
    owner.until("ready")

"""Starts that fail: what is retried, what is cured, and what is not."""

import pytest

from sparkctl.wire.requests import Ping, Start
from tests.control.engines import PEER_LOST
from tests.control.owner import FAILED, REFUSED, REVERTED
from tests.support.facts import A0, B0
from tests.support.profiles import small

NO_GID = "NCCL WARN Call to ibv_modify_qp failed with 61 No data available, on dev rocep1s0f0:1"
LOST_PACKETS = "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<40001> with status=12 opcode=0 len=0"
CANNOT_REGISTER = "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"


@pytest.fixture
def owner(owner):
    owner.profile("it", llm=small("vllm", nodes=2))
    return owner


def test_a_race_is_retried_and_each_attempt_keeps_its_log(owner):
    owner["spark-b"].fail_starts(PEER_LOST, times=2)
    assert owner.json("up", "it")["state"] == "ready"
    assert (owner.starts(), owner.kinds("retry", "ready")) == ([3, 3], ["retry", "retry", "ready"])
    logs = owner.json("logs", "--rank", "1")["logs"]
    assert [(bool(log["failure"]), PEER_LOST in log["lines"]) for log in logs] == [(True, True)] * 2 + [
        (False, False)
    ]


def test_a_bad_flag_is_not_retried_and_the_old_release_comes_back(owner):
    owner.run("up", "it")
    failed = owner.json("up", "it", "--set", "workloads.llm.workers.args=[--no-such-flag]", exit=REVERTED)
    assert (failed["state"], failed["release"], owner.starts()) == ("ready", 1, [3, 3])
    assert "rank 1 on spark-b exited with code 2" in failed["error"]
    assert owner.kinds("retry", "failed", "revert", "rolled-back") == ["failed", "revert", "rolled-back"]


def test_when_attempts_run_out_the_state_is_failed_and_nothing_is_left(owner):
    owner["spark-b"].fail_starts(PEER_LOST, times=99)
    failed = owner.json("up", "it", "--set", "workloads.llm.launch_attempts=2", exit=FAILED)
    owner.wait(600)
    assert (failed["state"], owner.starts(), owner.nothing_runs()) == ("failed", [2, 2], True)
    assert "NCCL lost a peer" in failed["error"] and "NCCL lost a peer" in owner.reasons()[0]


def test_a_daemon_that_restarts_grants_no_new_attempts(owner):
    owner["spark-b"].fail_starts(PEER_LOST, times=99)
    owner.run("up", "it", "--no-wait")
    owner.hears("retry", 2)
    owner.crash()
    owner.until("failed")
    assert owner.starts() == [3, 3]


def test_a_gid_index_that_moves_after_it_was_read_is_read_again(owner):
    worker = owner["spark-b"]
    gate, up = worker.hold(Start), owner.begin("up", profile="it")
    owner.wait_for(lambda: gate.held)
    worker.gid_indexes = {A0: 6, B0: 6}
    worker.fail_starts(NO_GID)
    gate.release()
    assert "GID tables" in owner.finish(up).said("retry")[0]["message"]
    assert [rank.env["NCCL_IB_GID_INDEX"] for rank in worker.history] == ["3", "6"]


def test_lost_packets_get_one_ping_and_one_retry(owner):
    owner["spark-b"].mtu = 1500
    owner["spark-a"].fail_starts(LOST_PACKETS, times=9)
    assert "at MTU 9000; the far end has 1500" in owner.run("up", "it", "--skip", "mtu", exit=FAILED).stderr
    assert [ping.mtu for ping in owner["spark-a"].asked(Ping)] == [9000, 9000]
    assert owner.starts() == [2, 2]


def test_a_kernel_that_cannot_register_memory_is_not_mistaken_for_a_full_cache(owner):
    owner["spark-b"].has_kho = True
    owner["spark-b"].fail_starts(CANNOT_REGISTER, times=9)
    assert "kho=off" in owner.json("up", "it", "--skip", "kernel", exit=FAILED)["error"]
    assert owner.starts() == [1, 1]


def test_an_unknown_cause_fails_at_once_and_is_quoted_without_its_control_characters(owner):
    owner["spark-b"].fail_starts("ValueError: \x1b[2Jsomething new\x07", code=7, times=9)
    said = owner.run("up", "it", exit=FAILED).stderr
    assert "rank 1 on spark-b exited with code 7" in said and "| ValueError: something new" in said
    assert not {"\x1b", "\x07"} & set(said + owner.run("logs").stdout)
    assert owner.starts() == [1, 1]


def test_ranks_that_only_repeat_themselves_have_stalled_and_get_one_more_try(owner):
    for spark in owner.sparks:
        spark.holds_load, spark.disk_is_busy = True, False
    up = owner.begin("up", profile="it")
    with owner.loop.waiting():
        while up.exit is None:
            for rank in owner["spark-a"].running():
                rank.say(f"INFO 01-15 08:{int(owner.now / 60) % 60:02}:00 Waiting for 1 remote engine")
            owner.wait(20)
    assert "made no progress" in owner.finish(up, FAILED).error
    assert owner.kinds("retry", "failed") == ["retry", "failed"]
    assert all(300 <= rank.ended - rank.began < 360 for rank in owner["spark-a"].history)


def test_a_start_that_works_in_silence_has_all_of_its_time_and_no_more(owner):
    owner["spark-b"].holds_load = True
    assert "was not ready within 45m" in owner.json("up", "it", exit=FAILED)["error"]
    (rank,) = owner["spark-b"].history
    assert 45 * 60 <= rank.ended - rank.began < 46 * 60 and owner.nothing_runs()


def test_a_server_that_fails_every_request_is_given_up_on_long_before_its_start_time(owner):
    owner["spark-a"].holds_load = True
    up = owner.begin("up", profile="it")
    owner.wait_for(owner["spark-a"].running)
    (head,) = owner["spark-a"].running()
    head.failure, owner["spark-a"].holds_load = "CUDA error: an illegal instruction", False
    owner["spark-a"].changed()
    assert "answered 500 CUDA error: an illegal instruction" in owner.finish(up, FAILED).error
    assert 300 <= head.ended - head.began < 360


def test_a_node_without_root_says_that_it_evicted_the_weights_instead(owner):
    owner["spark-b"].has_root = False
    said = {one["node"]: one["message"] for one in owner.run("up", "it").call.said("cache")}
    assert "dropped" in said["spark-a"] and "evicted 1 weight file" in said["spark-b"]


def test_cancel_goes_back_and_a_second_command_is_refused_meanwhile(owner):
    owner.run("up", "gpt-oss")
    worker = owner["spark-b"]
    worker.holds_load = True
    up = owner.begin("up", profile="it")
    owner.wait_for(worker.running)
    owner.run("down", exit=REFUSED)
    assert owner.json("cancel")["profile"] == "gpt-oss"
    assert (owner.finish(up, REVERTED)["state"], worker.running()) == ("ready", [])

    owner.run("down")
    assert owner.json("up", "it", "--no-wait")["state"] == "starting"
    owner.wait_for(worker.running)
    assert owner.json("cancel")["state"] == "stopped"
    assert owner.nothing_runs()
    owner.run("cancel", exit=REFUSED)


def test_a_start_that_is_still_on_its_way_at_a_cancel_never_runs(owner):
    gate = owner["spark-b"].hold(Start)
    owner.run("up", "it", "--no-wait")
    owner.wait_for(lambda: gate.held)
    assert owner.json("cancel")["state"] == "stopped"
    gate.release()
    owner.wait(60)
    assert owner["spark-b"].asked(Start) and owner.starts() == [1, 0] and owner.nothing_runs()


def test_a_start_shows_its_phase_and_how_long_the_last_one_took(owner):
    owner["spark-a"].load_seconds = 20
    assert "may compile" in owner.run("up", "it").call.said("estimate")[0]["message"]
    restart = owner.begin("restart")
    owner.wait(5)
    start = owner.status()["workloads"][0]["start"]
    assert (start["phase"], start["empty_cache"]) == ("load weights", False)
    assert 20 <= start["last_seconds"] < 22 and 14 < start["seconds_left"] < 17
    assert "llm: load weights" in owner.run("status", exit=FAILED).stdout
    assert "the last start like this one took" in owner.finish(restart).said("estimate")[0]["message"]
    assert owner.status()["workloads"][0]["start"] is None


def test_the_way_back_starts_a_model_that_the_failed_profile_has_too(owner):
    spark = owner["spark-a"]
    owner.profile("plain", llm=small("vllm"))
    owner.profile("more", llm=small("vllm"), embed={"engine": "ollama", "nodes": ["spark-b"]})
    owner.run("up", "more")
    owner.run("pause")
    spark.kill()
    spark.fail_starts("error: unrecognized arguments: --no-such-flag", 2)
    said = owner.run("up", "plain", exit=REVERTED).stderr
    assert "more is serving again" in said and "`sparkctl up plain --dry-run` shows" in said
    assert owner.workloads() == {"llm": "ready", "embed": "ready"}

"""Starts that fail: what is retried, what is cured, and what is not."""

import pytest

from tests.support.profiles import small
from tests.support.waiting import wait_until


def starts(owner):
    return [len(spark.record("start")) for spark in owner.sparks]


@pytest.fixture
def vllm(owner):
    owner.profile("it", llm=small("vllm", nodes=2))
    return owner


@pytest.mark.lab_too
def test_a_race_is_retried_and_a_bad_flag_is_not(vllm):
    vllm["spark-b"].inject("race", times=2)
    assert vllm.json("up", "it")["state"] == "ready"
    assert starts(vllm)[1] == 3
    assert len(vllm.events("retry")) == 2
    logs = vllm.json("logs", "--rank", "1")["logs"]
    assert [bool(log["failure"]) for log in logs] == [True, True, False]
    assert "NCCL error" in "\n".join(logs[0]["lines"])

    failed = vllm.run("up", "it", "--set", "workloads.llm.workers.args=[--no-such-flag]", exit=4)

    assert "rank 1 on spark-b exited with code 2" in failed.stderr
    assert "unrecognized arguments: --no-such-flag" in failed.stderr
    assert "it is serving again" in failed.stderr
    assert starts(vllm)[1] == 5
    assert vllm.status()["state"] == "ready"
    assert "simulated" in vllm.chat()


def test_when_attempts_run_out_the_state_is_failed_and_nothing_is_left(vllm):
    vllm["spark-b"].inject("race", times=99)

    result = vllm.json("up", "it", "--set", "workloads.llm.launch_attempts=2", exit=1)

    assert result["state"] == "failed"
    assert "NCCL lost a peer" in result["error"]
    assert starts(vllm)[1] == 2
    assert vllm.nothing_runs()
    assert "NCCL lost a peer" in vllm.json("status", exit=1)["workloads"][0]["reasons"][0]


def test_a_gid_index_that_moves_after_it_was_read_is_read_again(vllm):
    vllm["spark-b"].inject("gid-at-start", index=6)

    vllm.run("up", "it")

    assert [start["env"]["NCCL_IB_GID_INDEX"] for start in vllm["spark-b"].record("start")] == ["3", "6"]
    assert "reading the GID tables again" in vllm.events("retry")[0]["message"]


def test_lost_packets_get_one_ping_and_one_retry(vllm):
    vllm["spark-b"].inject("mtu", value=1500)

    failed = vllm.run("up", "it", "--skip", "mtu", exit=1)

    assert "at MTU 9000; the far end has 1500" in failed.stderr
    assert vllm["spark-a"].record("ping")
    assert starts(vllm) == [2, 2]


def test_a_kernel_that_cannot_register_memory_is_not_mistaken_for_a_full_cache(vllm):
    vllm["spark-b"].inject("kho")

    assert "kho=off" in vllm.run("up", "it", "--skip", "kernel", exit=1).stderr

    assert starts(vllm)[1] == 1


def test_an_unknown_cause_fails_at_once_and_is_quoted(vllm):
    vllm["spark-b"].inject("log", line="ValueError: \x1b[2Jsomething new\x07", exit=7, times=9)

    failed = vllm.run("up", "it", exit=1)

    assert "rank 1 on spark-b exited with code 7" in failed.stderr
    assert "| ValueError: something new" in failed.stderr
    assert not {"\x1b", "\x07"} & set(failed.stderr + vllm.run("logs").stdout)
    assert starts(vllm)[1] == 1


def test_a_stall_is_the_absence_of_work_and_a_slow_start_runs_out_of_time(vllm):
    timer = 'for _ in $(seq 600); do date "+INFO %m-%d %T Waiting for 1 remote engine"; sleep 0.2; done'
    compiler = 'cp "$(command -v sleep)" ninja; ./ninja 120 & sleep 3; exec vllm "$@"'
    for name, script in (("waits", timer), ("compiles", compiler)):
        for spark in vllm.sparks:
            (spark.home / name).write_text(f"#!/bin/sh\n{script}\n")
            (spark.home / name).chmod(0o755)
        vllm.profile(
            name, llm=small("vllm", nodes=2, build={"binary": f"~/{name}"}, timeouts={"stall": "1s"})
        )

    stalled = vllm.run("up", "waits", exit=1).stderr
    assert "made no progress" in stalled
    assert "2 times, so it is no race" in stalled

    vllm.run("up", "compiles", "--set", "workloads.llm.launch_attempts=1")

    vllm.run("down")
    vllm["spark-b"].inject("hold-load")
    failed = vllm.run("up", "it", "--set", "workloads.llm.timeouts.start=2s", exit=1)
    assert "was not ready within 2s" in failed.stderr
    assert vllm.nothing_runs()


def test_a_full_page_cache_is_dropped_with_sudo_and_evicted_without(vllm):
    for spark in vllm.sparks:
        spark.inject("page-cache")
    vllm["spark-b"].inject("no-sudo")

    vllm.run("up", "it")

    said = {event["node"]: event["message"] for event in reversed(vllm.events("cache"))}
    assert said["spark-a"].startswith("dropped the page cache with sudo, which freed 11")
    assert said["spark-b"].startswith("no passwordless sudo, so evicted")
    assert vllm["spark-b"].record("evict")
    assert vllm["spark-b"].record("drop_caches") == []


def test_cancel_goes_back_and_a_second_command_is_refused_meanwhile(vllm):
    vllm.run("up", "gpt-oss")
    vllm["spark-b"].inject("hold-load")
    up = vllm.start("up", "it")
    wait_until(vllm["spark-b"].running, "the load to begin")

    assert "`up` is still running" in vllm.run("down", exit=3).stderr
    assert vllm.json("cancel")["profile"] == "gpt-oss"

    assert "gpt-oss is serving again" in vllm.finish(up, exit=4).stderr
    assert vllm.pids()["spark-b"] == []
    assert vllm.status()["state"] == "ready"

    vllm.run("down")
    assert vllm.json("up", "it", "--no-wait")["state"] == "starting"
    wait_until(vllm["spark-b"].running, "the load to begin")
    assert vllm.json("cancel")["state"] == "stopped"
    assert vllm.nothing_runs()
    vllm.run("cancel", exit=3)

"""Losing the daemon, a node or the database loses nothing, and nothing is said that was not seen."""

import json
import stat

import pytest

from tests.support.profiles import small
from tests.support.waiting import wait_until


def test_a_launch_outlives_its_daemon_and_is_adopted(owner):
    owner["spark-b"].inject("hold-load")
    up = owner.start("up", "qwen-tp2")
    wait_until(lambda: all(owner.pids().values()), "both ranks")
    pids = owner.pids()

    owner.kill_daemon()
    assert "the daemon went away" in owner.finish(up, exit=1).stderr
    owner["spark-b"].fix()

    assert owner.until("ready")["workloads"][0]["kv_tokens"]
    owner.kill_daemon()
    assert owner.status()["state"] == "ready"
    assert owner.pids() == pids
    modes = [stat.S_IMODE((owner.home / "state" / name).stat().st_mode) for name in (".", "state.db")]
    assert modes == [0o700, 0o600]


@pytest.mark.lab_too
def test_a_stop_that_cannot_be_seen_stays_owed(owner):
    owner.run("up", "qwen-tp2")
    owner["spark-b"].inject("ignore-sigterm")
    owner["spark-b"].inject("unplug")

    status = owner.until("unknown")
    assert [rank["state"] for rank in status["workloads"][0]["ranks"]] == ["ready", "unknown"]
    assert [node["state"] for node in status["nodes"]] == ["up", "unreachable"]
    assert "cannot stop qwen on spark-b" in owner.run("down", exit=1).stderr
    assert owner.pids()["spark-a"] == []
    assert owner.json("up", "gpt-oss")["state"] == "unknown"

    owner["spark-b"].fix("unplug")
    owner.until("ready")
    assert owner.pids()["spark-b"] == []


def test_another_controllers_ranks_are_left_alone_until_taken_over(owner):
    owner.run("up", "qwen-tp2")
    pids = owner.pids()
    owner.run("daemon", "stop")
    for file in owner.home.glob("state/state.db*"):
        file.unlink()

    assert owner.json("status", exit=1)["state"] == "unknown"
    assert "--take-over" in owner.run("up", "qwen-tp2", exit=3).stderr
    owner.run("down", exit=3)
    adopted = owner.json("up", "qwen-tp2", "--take-over")

    assert (adopted["state"], owner.pids()) == ("ready", pids)
    assert adopted["workloads"][0]["kv_tokens"]
    owner.run("down")
    assert owner.nothing_runs()


def test_down_works_with_a_broken_cluster_file_and_finds_orphans(owner):
    for spark in owner.sparks:
        spark.inject("orphan")
        spark.inject("ignore-sigterm")
    owner.profile("it", llm=small("vllm", nodes=2, timeouts={"stop": "200ms"}))
    owner.run("up", "it")
    (owner.home / "cluster.yaml").write_text("nodes: [spark-a\n")

    assert "cluster.yaml:2" in owner.run("up", exit=2).stderr
    assert "having ignored SIGTERM" in owner.run("down").stderr

    assert owner.nothing_runs()


def test_two_commands_start_one_daemon_and_logs_follow_a_restart(owner):
    for process in [owner.start("status") for _ in range(3)]:
        owner.finish(process)
    assert "a daemon runs already" in owner.run("daemon", "run", exit=3).stderr
    owner.run("up", "gpt-oss")

    following = owner.start("logs", "-f", "--json")
    assert json.loads(following.stdout.readline())["generation"] == 1
    owner.run("restart")
    while (piece := json.loads(following.stdout.readline()))["generation"] == 1:
        pass

    assert (piece["generation"], piece["node"]) == (2, "spark-a")
    assert len(owner["spark-a"].record("login")) == 1

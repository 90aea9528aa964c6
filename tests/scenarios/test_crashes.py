"""Work that is cut short: by a full disk, a lost database, or a rollback that cannot begin."""

import os
import resource
import shutil
import subprocess
import time

import pytest

from sparkctl.node.host import NodeError
from sparkctl.policy.pulse import Vitals, judge
from sparkctl.wire.requests import Stop
from tests.sim.agent import Agent
from tests.support.owner import SPARKCTL
from tests.support.profiles import small
from tests.support.timeline import lives, overlap
from tests.support.waiting import wait_until


def test_a_rank_that_dies_on_a_full_disk_is_named_and_recovered_when_there_is_room(owner):
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")

    owner["spark-a"].inject("full-disk")
    owner["spark-a"].inject("kill-rank")
    assert "was killed by signal 9" in owner.hears("stopping")
    owner.hears("stopped")
    owner.run("down")
    owner["spark-a"].fix()

    assert owner.json("up")["state"] == "ready"


def test_nothing_is_recovered_beside_what_a_broken_off_switch_has_yet_to_stop(owner):
    owner.profile("video-b", "extends: video\nworkloads: {ltx: {nodes: [spark-b], memory: {needs: 8GiB}}}")
    owner.run("up", "qwen-tp2")
    owner["spark-a"].inject("slow-answer")
    owner.in_background(owner.chat)
    wait_until(lambda: owner.metric("flare_active_requests"), "the request to be open")
    owner.run("up", "video-b", "--no-wait")
    owner.hears("draining")
    daemon = int((owner.home / "state/daemon.lock").read_text())

    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    owner["spark-a"].fix()
    assert "see that its disk has room" in wait_until(lambda: owner.status()["notes"], "the trouble")[0]
    wait_until(lambda: not owner.status()["operation"], "the switch to break off")
    # While this one is being checked, no operation holds the nodes.
    owner["spark-a"].inject("nvidia-smi-hang")
    refused = owner.start("up", "gpt-oss")
    wait_until(lambda: owner.status()["operation"] or refused.poll() is not None, "the checks to begin")
    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)

    owner.hears("ready", ":8188")
    assert not overlap(lives(owner["spark-b"], "flare"), lives(owner["spark-b"], "comfyui"))


def test_an_older_copy_of_the_database_acts_on_nothing_until_it_takes_over(owner, tmp_path):
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")
    owner.run("down")
    owner.run("daemon", "stop")
    shutil.copytree(owner.home / "state", tmp_path / "backup")
    owner.run("up", "it")
    pids = owner.pids()

    owner.run("daemon", "stop")
    shutil.rmtree(owner.home / "state")
    shutil.copytree(tmp_path / "backup", owner.home / "state")

    assert owner.status()["state"] == "unknown"
    assert owner.json("up", "it", "--take-over")["state"] == "ready"
    assert owner.pids() == pids


def test_damage_in_the_middle_of_the_database_is_found_at_once_and_has_a_remedy(owner):
    owner.run("status")
    owner.run("daemon", "stop")
    with (owner.home / "state/state.db").open("r+b") as database:
        database.seek(-4096, os.SEEK_END)
        database.write(b"\xff" * 4096)

    assert "it is damaged, so run `sparkctl daemon stop`, move it away" in owner.run("status", exit=1).stderr


def test_a_database_that_is_deleted_under_the_daemon_is_missed(owner):
    owner.run("status")
    (owner.home / "state/state.db").unlink()

    assert "state.db is gone" in owner.status()["notes"][0]


def test_a_take_over_that_a_node_cannot_record_says_so_and_can_be_repeated(owner, tmp_path):
    owner.profile("it", llm={"engine": "command", "command": ["/bin/sleep", "600"], "nodes": 1})
    owner.run("up", "it")
    rival = owner.another_controller(tmp_path / "rival")

    owner["spark-b"].inject("full-disk")
    assert "cannot take spark-b over" in rival.run("up", "it", "--take-over", exit=1).stderr
    owner["spark-b"].fix()

    assert rival.json("up", "it", "--take-over")["state"] == "ready"


def test_a_controller_that_was_taken_over_from_sends_no_more_probes(owner, tmp_path):
    owner.profile("it", llm=small("vllm", timeouts={"stall": "1s"}))
    owner.run("up", "it")
    rival = owner.another_controller(tmp_path / "rival")
    rival.run("up", "it", "--take-over", "--set", "workloads.llm.timeouts.stall=5m")
    owner.until("unknown")
    tokens, end = rival.metric("vllm:generation_tokens_total"), time.monotonic() + 2.5

    wait_until(lambda: owner.status() and time.monotonic() > end, "the time of two probes")

    assert rival.metric("vllm:generation_tokens_total") == tokens


def test_a_hang_that_cannot_be_acted_on_keeps_its_first_verdict():
    first = judge(Vitals(None, 0, stuck_since=0, unanswered="no answer"), now=10, stall=5)

    assert first.hung
    assert judge(first, now=20, stall=5) == first


def test_an_automatic_rollback_that_is_refused_is_not_said_to_be_under_way(owner):
    owner.profile("old", llm=small("vllm", nodes=["spark-b"]))
    owner.profile("new", llm=small("vllm", recovery={"limit": 0}))
    owner.run("up", "old")
    owner.run("releases", "mark", 1, "good")
    owner.run("up", "new")

    owner["spark-b"].inject("unplug")
    owner["spark-a"].inject("kill-rank")

    owner.hears("failed", "that was refused, so it stays down")
    assert "ssh on spark-b" in owner.status()["workloads"][0]["reasons"][0]
    assert len(owner.events("rolling-back")) == 1


def test_another_agent_that_only_watches_does_not_take_a_starting_container_for_dead(owner):
    owner.profile("it", llm=small("vllm", in_docker=True))
    watcher, up = Agent(owner["spark-a"]), owner.start("up", "it")

    wait_until(lambda: watcher.news() and up.poll() is not None, "the launch to end", 60)

    watcher.close()
    owner.finish(up)


def test_a_start_that_reaches_an_old_agent_after_its_stop_is_refused(owner):
    old, new = Agent(owner["spark-a"]), Agent(owner["spark-a"])

    assert new.ask(Stop("late-cluste-g1-r0", 0)).gone
    with pytest.raises(NodeError, match="was stopped before it started"):
        old.start("late", "/bin/sleep", "600")

    old.close()
    new.close()


def test_a_daemon_that_cannot_even_write_its_log_is_not_called_slow(owner):
    full = subprocess.run(
        ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *SPARKCTL, "--home", owner.home, "status"],
        capture_output=True,
        text=True,
        env=owner.env,
    )
    assert full.returncode == 1
    assert "wrote nothing to" in full.stderr and "is the disk full?" in full.stderr
    owner.run("up", "qwen-tp2")

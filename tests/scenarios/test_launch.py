"""`up`, `down` and `restart` when things go well."""

import json
import os
import pty
import re
import signal
import subprocess
import termios
import urllib.error

import pytest

from tests.support.owner import SPARKCTL
from tests.support.profiles import small
from tests.support.requests import debugged_daemon, requests_during

COLOUR = rb"\x1b\[[0-9;]*m"


def gid_indexes(owner):
    return [spark.record("start")[-1]["env"]["NCCL_IB_GID_INDEX"] for spark in owner.sparks]


@pytest.mark.lab_too
def test_native_tp2_answers_a_second_up_changes_nothing_and_down_leaves_no_rank(owner):
    owner["spark-b"].inject("gid", index=5)

    up = owner.json("up", "qwen-tp2")

    assert (up["profile"], up["state"], up["known_good"]) == ("qwen-tp2", "ready", False)
    (qwen,) = up["workloads"]
    assert qwen["endpoint"] == f"http://{owner['spark-a'].address}:8000"
    assert 3_000_000 < qwen["kv_tokens"] < 4_000_000
    assert qwen["ranks"] == [
        {"rank": 0, "node": "spark-a", "state": "ready"},
        {"rank": 1, "node": "spark-b", "state": "ready"},
    ]
    assert "simulated" in owner.chat()
    assert all("--memory-limit=-28GiB" in spark.record("start")[0]["argv"] for spark in owner.sparks)

    pids, drops = owner.pids(), owner["spark-a"].record("drop_caches")
    again = owner.json("up")
    assert (again["changed"], again["release"]) == (False, up["release"])
    assert (owner.pids(), owner["spark-a"].record("drop_caches")) == (pids, drops)

    assert owner.json("down")["state"] == "stopped"
    assert owner.nothing_runs()
    assert owner.json("status")["state"] == "stopped"
    assert [len(spark.record("login")) for spark in owner.sparks] == [1, 1]


@pytest.mark.lab_too
def test_docker_tp4_answers_with_gid_indexes_3_5_and_6_on_different_nodes_and_rails(sparks):
    owner = sparks(4)
    owner["spark-b"].inject("gid", index=5)
    owner["spark-c"].inject("gid", index=6)
    owner["spark-d"].inject("gid", index=5, hca="rocep1s0f0")
    owner["spark-d"].inject("gid", index=6, hca="roceP2p1s0f0")

    assert owner.json("up", "deepseek-tp4")["state"] == "ready"

    assert gid_indexes(owner) == ["3", "5", "6", "-1"]
    assert "simulated" in owner.chat()
    for spark in owner.sparks:
        (container,) = spark.containers()
        assert container["labels"]["sparkctl.workload"] == "deepseek"
    owner.run("down")
    assert owner.nothing_runs()


def test_tp2_answers_when_the_rails_of_one_node_disagree(owner):
    owner["spark-b"].inject("gid", index=5, hca="rocep1s0f0")
    owner["spark-b"].inject("gid", index=6, hca="roceP2p1s0f0")
    owner.profile("pair", llm=small("vllm", nodes=2))

    assert owner.json("up", "pair")["state"] == "ready"

    assert gid_indexes(owner) == ["3", "-1"]
    assert "simulated" in owner.chat()


def test_every_shipped_model_profile_launches(sparks):
    owner = sparks(2)
    for profile in ("qwen-tp2-vllm", "glm-tp2", "gpt-oss", "nemotron-rpc"):
        assert owner.json("up", profile)["state"] == "ready", profile
        assert "simulated" in owner.chat()
    glm = next(start for start in owner["spark-b"].record("start") if "glm47" in start["argv"])
    drafter = json.loads(glm["argv"][glm["argv"].index("--speculative-config") + 1])
    assert drafter == {
        "method": "dflash",
        "model": "incoai/GLM-5.3-Flash-DFlash2",
        "num_speculative_tokens": 7,
    }
    assert [engine["engine"] for engine in owner["spark-b"].running()] == ["ggml-rpc-server"]


@pytest.mark.parametrize("engine", ["flare", "vllm", "sglang", "llama.cpp"])
def test_an_engine_keeps_its_reserve_and_its_key_native_and_in_docker(owner, engine):
    (owner.home / "model.key").write_text("s3cret-of-the-owner\n")
    settings = {"memory": {"reserve": "28GiB"}, "api_key_file": "../model.key"}
    for in_docker, nodes in ((False, 2), (True, 2), (True, 1)):
        owner.profile("it", llm=small(engine, in_docker, nodes=nodes, **settings))

        status = owner.json("up", "it")

        assert status["state"] == "ready"
        assert all(node["memory_available"] >= 28 * 2**30 for node in status["nodes"])
        assert len(owner["spark-a"].containers()) == in_docker
        assert "simulated" in owner.chat(key="s3cret-of-the-owner")
        with pytest.raises(urllib.error.HTTPError, match="401"):
            owner.chat()
    shown = [
        owner.run(*words).stdout for words in (["logs"], ["events"], ["up", "--dry-run"], ["down"], ["logs"])
    ]
    kept = [
        *owner.home.glob("state/*.*"),
        *owner["spark-a"].home.glob(".local/state/sparkctl-node/ranks/**/*"),
    ]
    assert not [text for text in shown if "s3cret" in text]
    assert not [file for file in kept if file.is_file() and b"s3cret" in file.read_bytes()]
    in_argv = any("s3cret" in " ".join(start["argv"]) for start in owner["spark-a"].record("start"))
    assert in_argv == (engine == "sglang")


@pytest.mark.parametrize(("topology", "nodes"), [("mesh", 3), ("ring", 4)])
def test_ranks_meet_without_a_switch(sparks, topology, nodes):
    owner = sparks(nodes, topology=topology)
    for engine in ("vllm", "flare"):
        owner.profile("it", llm=small(engine, nodes="all"))
        assert owner.json("up", "it")["state"] == "ready"
        assert f"on {nodes} simulated" in owner.chat()


def test_sixteen_nodes_with_one_rail_each_are_asked_no_more_than_two(sparks):
    owner = sparks(16, rails=1)
    owner.profile("two", llm=small("sglang", nodes=2))
    owner.profile("all", llm=small("sglang", nodes="all"))
    debugged_daemon(owner)
    of_two = requests_during(owner, "up", "two")["spark-b"]
    owner.run("down")

    of_sixteen = requests_during(owner, "up", "all")

    assert of_two["Start"] == 1 and len(of_sixteen) == 16
    assert all(asked <= of_two for asked in of_sixteen.values()), (of_two, of_sixteen)
    assert {spark.record("start")[-1]["env"]["NCCL_IB_HCA"] for spark in owner.sparks} == {"rocep1s0f0"}
    assert "on 16 simulated" in owner.chat()


def test_only_what_differs_is_relaunched(owner):
    owner.profile(
        "base", a=small("llama.cpp"), b=small("flare", nodes=["spark-b"], build={"binary": "~/flare/flare"})
    )
    owner.run("up", "base")
    first = owner.pids()

    judged = ["--set", "workloads.b.expect.kv_tokens=>=999999999", "--set", "workloads.a.timeouts.stop=9s"]
    assert owner.json("up", *judged)["state"] == "degraded"
    assert owner.pids() == first
    assert "KV tokens, where >=999999999 are expected" in owner.run("status", exit=1).stdout

    owner["spark-b"].inject("rebuild")
    assert owner.json("up")["state"] == "ready"
    rebuilt = owner.pids()
    assert rebuilt["spark-a"] == first["spark-a"]
    assert rebuilt["spark-b"] != first["spark-b"]

    (owner.home / "profiles/base.yaml").write_text("broken: [")
    owner.run("restart", "a")
    assert owner.pids()["spark-a"] != first["spark-a"]
    assert owner.pids()["spark-b"] == rebuilt["spark-b"]

    states = {workload["name"]: workload["state"] for workload in owner.json("down", "a")["workloads"]}
    assert states == {"a": "stopped", "b": "ready"}
    assert owner.pids() == {"spark-a": [], "spark-b": rebuilt["spark-b"]}


def test_the_dry_run_is_the_launch_and_changes_nothing(owner):
    owner["spark-b"].inject("gid", index=6)
    owner.profile(
        "it",
        llm=small(
            "vllm", nodes=2, memory={"reserve": "28GiB"}, args=["--port=8123"], env={"NCCL_DEBUG": "INFO"}
        ),
    )

    planned = owner.json("up", "it", "--dry-run")["ranks"]
    shown = owner.run("up", "it", "--dry-run").stdout

    assert not [
        entry for spark in owner.sparks for entry in spark.record() if entry["kind"] not in ("login", "ping")
    ]
    assert "--port: yours, from `args`\n" in shown
    assert "NCCL_DEBUG: yours, from `env`, in place of WARN" in shown
    assert "NCCL_IB_GID_INDEX: read from spark-b: rocep1s0f0 at GID index 6" in shown
    assert (
        "--gpu-memory-utilization 0.67: (115.7 GiB available on the tightest node - 28.0 GiB reserve" in shown
    )
    assert owner.json("up", "it")["workloads"][0]["endpoint"].endswith(":8123")
    for spark, plan in zip(owner.sparks, planned, strict=True):
        (start,) = spark.record("start")
        assert start["argv"] == plan["argv"]
        assert plan["env"].items() <= start["env"].items()


def test_the_daemon_may_run_on_the_head_node(owner):
    owner.configure(nodes=[{"name": "spark-a", "ssh": "local"}, "spark-b"])
    owner.env = owner["spark-a"].env | {"HF_HOME": "/the/controllers/own"}

    assert owner.json("up", "qwen-tp2")["state"] == "ready"
    owner.run("daemon", "stop")

    assert "simulated" in owner.chat()
    assert owner["spark-a"].record("login") == []
    assert "HF_HOME" not in owner["spark-a"].record("start")[0]["env"]


def test_a_terminal_shows_each_ranks_stage_and_a_pipe_gets_plain_lines(owner):
    owner["spark-b"].inject("hold-load")
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    argv = [*SPARKCTL, "--home", owner.home, "up", "qwen-tp2"]
    up = subprocess.Popen(argv, stdout=terminal, stderr=terminal, env=owner.env | {"TERM": "xterm"})
    try:
        screen = bytearray()
        while not re.search(
            rb"rank 1 +spark-b +load weights +\d+s in this stage", re.sub(COLOUR, b"", screen)
        ):
            screen += os.read(reader, 65536)
        up.send_signal(signal.SIGINT)
        while b"goes on" not in screen:
            screen += os.read(reader, 65536)
        assert up.wait(30) == 130
    finally:
        up.kill()
    assert owner.status()["state"] == "starting"

    owner["spark-b"].fix()
    owner.until("ready")
    piped = owner.run("restart").stderr
    assert "qwen on spark-b: rank 1: ready\n" in piped
    assert "\x1b" not in piped

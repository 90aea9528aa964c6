"""Preflight, and an `up` that is refused while what runs goes on."""

import select
import socket

from tests.support.profiles import small


def test_clocks(owner):
    owner["spark-b"].inject("stuck-clock")
    owner["spark-b"].inject("memory", free=2)
    at_rest = owner.findings(check="gpu-clock")
    assert [finding["level"] for finding in at_rest.values()] == ["ok", "unknown"]
    assert "208 MHz at rest" in at_rest["spark-b"]["message"]
    assert "under 4 GiB of memory is free" in at_rest["spark-b"]["message"]

    owner["spark-b"].fix()
    assert owner.json("up", "qwen-tp2")["state"] == "ready"
    owner["spark-b"].inject("stuck-clock")
    assert owner.json("up")["state"] == "degraded"
    owner.run("down")

    owner["spark-a"].inject("clock-cap", mhz=900)
    owner.configure(nodes=[{"name": "spark-a", "clock_cap_mhz": 900}, "spark-b"])
    assert owner.json("up", "qwen-tp2")["state"] == "degraded"
    (reason,) = owner.json("status", exit=1)["workloads"][0]["reasons"]
    assert reason.startswith("spark-b: the GPU is stuck at 507 MHz")

    loaded = owner.findings(check="gpu-clock", exit=3)
    assert (loaded["spark-a"]["level"], loaded["spark-b"]["level"]) == ("ok", "fail")
    assert "`sparkctl play stuck-clock --var node=spark-b`" in loaded["spark-b"]["remedy"]
    pids = owner.pids()
    assert "507 MHz" in owner.run("up", "glm-tp2", exit=3).stderr
    assert owner.pids() == pids
    assert owner.json("up", "glm-tp2", "--skip", "gpu-clock")["state"] == "degraded"


def test_a_failed_check_changes_nothing(owner):
    owner.profile("it", llm=small("vllm", nodes=2, port=8001, requires={"driver": ">=580.178"}))
    owner.run("up", "qwen-tp2")
    pids, b = owner.pids(), owner["spark-b"]

    def refused(*settings):
        words = [word for setting in settings for word in ("--set", f"workloads.llm.{setting}")]
        said = owner.run("up", "it", *words, exit=3).stderr
        b.fix()
        assert owner.pids() == pids
        return said

    b.inject("driver", version="580.95.05")
    assert "the driver is 580.95.05, and llm requires >=580.178" in refused()
    b.inject("driver", version="615.71.09")
    assert "driver-match on spark-b" in refused()
    b.inject("nvml-mismatch")
    assert "reboot: the driver was upgraded" in refused()
    b.inject("no-address")
    assert "no usable rail" in refused()
    b.inject("gid", index=6)
    assert "pins NCCL_IB_GID_INDEX=3, but slot 3 of roce" in refused("env.NCCL_IB_GID_INDEX=3")
    b.inject("gpu-busy", gib=20)
    said = refused("memory.needs=100GiB")
    assert "to be freed - 100.0 GiB for llm = 4.3 GiB too little" in said
    assert "holds 20.0 GiB" in said
    assert "/nowhere is missing" in refused("model=/nowhere")
    assert "absent:1 is missing" in refused("build.image=absent:1")
    head = owner["spark-a"].address
    with socket.create_server((head, 8001)) as api, socket.create_server((head, 8002)) as rendezvous:
        said = refused("rendezvous_port=8002")
        assert "needs port 8001" in said and "needs port 8002" in said
        assert select.select([api, rendezvous], [], [], 0)[0] == []  # a probe would count as a rank joining
    b.inject("unplug")
    assert "ssh on spark-b" in refused()


def test_flares_lost_rail_is_predicted_and_then_seen(owner):
    owner["spark-b"].inject("gid", index=5, hca="rocep1s0f0")
    owner["spark-b"].inject("gid", index=6, hca="roceP2p1s0f0")

    predicted = owner.findings("qwen-tp2", check="roce")
    assert predicted["spark-a"]["level"] == "ok"
    assert "Flare will take GID index 5 and lose roceP2p1s0f0" in predicted["spark-b"]["message"]

    up = owner.json("up", "qwen-tp2")
    assert up["state"] == "degraded"
    assert "uses 1 of the 2 rails" in up["workloads"][0]["reasons"][0]


def test_a_hung_nvidia_smi_fails_one_check_and_hangs_nothing(owner):
    owner["spark-b"].inject("nvidia-smi-hang")

    findings = owner.json("preflight", exit=3)["findings"]

    levels = {finding["check"]: finding["level"] for finding in findings if finding["node"] == "spark-b"}
    assert (levels["gpu"], levels["gpu-clock"], levels["roce"]) == ("fail", "unknown", "ok")


def test_bad_input_gives_exit_2_before_any_node_is_changed(owner):
    owner.profile("typo", "workloads:\n  llm:\n    engine: vllm\n    modle: x\n")
    owner.profile(
        "lost", "workloads:\n  llm:\n    engine: vllm\n    model: x\n    nodes: [spark-a,\n      sprak-b]\n"
    )
    owner.profile("empty", "\n")
    owner.profile("keyless", llm=small("vllm", api_key_file="absent.key"))
    for words, expected in (
        (["up", "typo"], 'typo.yaml:4: workloads.llm.modle: unknown key; did you mean "model"?'),
        (["up", "lost"], 'lost.yaml:6: workloads.llm.nodes[1]: no node "sprak-b"; did you mean "spark-b"?'),
        (["up", "qwen-tp"], 'there is no profile "qwen-tp"; did you mean "qwen-tp2"?'),
        (["up", "deepseek-tp4"], "needs 4 nodes, and the cluster has 2"),
        (["up", "empty"], "empty.yaml:1: has no `workloads`"),
        (["up", "keyless"], "absent.key: No such file"),
        (["up", "qwen-tp2", "--set", "vars.draft=2"], 'did you mean "drafts"?'),
        (["up", "qwen-tp2", "--skip", "gpu-clocks"], 'did you mean "gpu-clock"?'),
        (["up"], "no profile has been up yet"),
        (["stats"], 'did you mean "status"?'),
        (["logs", "qwen"], 'no workload "qwen"'),
    ):
        assert expected in owner.json(*words, exit=2)["error"]
    assert not [entry for spark in owner.sparks for entry in spark.record() if entry["kind"] != "login"]

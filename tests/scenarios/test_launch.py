"""`up` and `down`, with stand-ins that refuse any command line that the real engines would."""

import json
import os
import urllib.error

import pytest

from sparkctl.sim.cluster import SimCluster
from tests.support.owner import Owner
from tests.support.profiles import small

KEY = "s3cret-of-the-owner"


def gid_indexes(sparks):
    return [spark.record("start")[-1]["env"]["NCCL_IB_GID_INDEX"] for spark in sparks]


@pytest.mark.lab_too
def test_native_tp2_starts_as_its_dry_run_said_a_second_up_changes_nothing_and_down_leaves_no_rank(owner):
    owner["spark-b"].inject("gid", index=5)
    planned = owner.json("up", "qwen-tp2", "--dry-run")["ranks"]
    assert not any(spark.record(kind) for spark in owner.sparks for kind in ("start", "drop_caches"))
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
    for spark, plan in zip(owner.sparks, planned, strict=True):
        (start,) = spark.record("start")
        assert start["argv"] == plan["argv"] and "--memory-limit=-28GiB" in start["argv"]
        assert plan["env"].items() <= start["env"].items()

    pids, drops = owner.pids(), owner["spark-a"].record("drop_caches")
    again = owner.json("up")
    assert (again["changed"], again["release"]) == (False, up["release"])
    assert (owner.pids(), owner["spark-a"].record("drop_caches")) == (pids, drops)

    assert owner.json("down")["state"] == "stopped"
    assert owner.nothing_runs()
    assert owner.json("status")["state"] == "stopped"
    assert [len(spark.record("login")) for spark in owner.sparks] == [2, 2], "the dry run and the daemon"


@pytest.mark.lab_too
def test_containers_meet_on_unequal_gid_indexes_and_again_after_a_power_cut(sparks):
    owner = sparks(4)
    owner["spark-b"].inject("gid", index=5)
    owner["spark-c"].inject("gid", index=6)
    owner["spark-d"].inject("gid", index=5, hca="rocep1s0f0")
    owner["spark-d"].inject("gid", index=6, hca="roceP2p1s0f0")
    assert owner.json("up", "deepseek-tp4")["state"] == "ready"
    assert gid_indexes(owner.sparks) == ["3", "5", "6", "-1"]
    assert "simulated" in owner.chat()
    for spark in owner.sparks:
        (container,) = spark.containers()
        assert container["labels"]["sparkctl.workload"] == "deepseek"

    head, worker = pair = owner["spark-d"], owner["spark-a"]
    capped = {"name": "spark-a", "clock_cap_mhz": 2200}
    owner.configure(nodes=[capped, "spark-b", "spark-c", "spark-d"], kernel_min_free="1GiB")
    owner.profile("pair", llm=small("vllm", in_docker=True, nodes=["spark-d", "spark-a"]))
    assert owner.json("up", "pair")["state"] == "ready"
    assert gid_indexes(pair) == ["-1", "3"]

    worker.inject("crash")
    worker.inject("gid", index=6)
    worker.inject("no-address")
    owner.until("unknown")
    assert head.running()
    worker.fix("crash")
    assert "did not shut down cleanly" in owner.hears("rebooted")
    owner.hears("waiting", "roce")
    worker.fix("no-address")
    owner.hears("recovered")
    assert "simulated" in owner.chat()
    assert gid_indexes(pair) == ["-1", "6"]
    assert [len(spark.containers()) for spark in owner.sparks] == [1, 0, 0, 1]
    assert [len(worker.record(kind)) for kind in ("min_free", "clock_cap")] == [2, 2]
    owner.run("down")
    assert owner.nothing_runs()


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "engines",
    [["vllm"], pytest.param(["flare", "sglang", "llama.cpp"], marks=pytest.mark.broad)],
    ids=" ".join,
)
def test_an_engine_keeps_its_reserve_and_its_key_native_and_in_docker(owner, engines):
    head = owner["spark-a"]
    (owner.home / "model.key").write_text(f"{KEY}\n")
    settings = {"memory": {"reserve": "28GiB"}, "api_key_file": "../model.key"}
    shown = []
    for engine in engines:
        for case in ((False, 2), (True, 2), (True, 1)):
            in_docker, nodes = case
            owner.profile("it", llm=small(engine, in_docker, nodes=nodes, **settings))
            status = owner.json("up", "it")
            assert status["state"] == "ready", (engine, case)
            assert all(node["memory_available"] >= 28 * 2**30 for node in status["nodes"]), (engine, case)
            assert len(head.containers()) == in_docker
            assert "simulated" in owner.chat(key=KEY)
            with pytest.raises(urllib.error.HTTPError, match="401"):
                owner.chat()
            assert (KEY in " ".join(head.record("start")[-1]["argv"])) == (engine == "sglang")
        shown += [owner.run(*words).stdout for words in (["logs"], ["up", "--dry-run"])]
    shown += [owner.run(word).stdout for word in ("events", "down", "logs")]
    kept = [*owner.home.glob("state/*.*"), *head.home.glob(".local/state/sparkctl-node/ranks/**/*")]
    assert not [text for text in shown if KEY in text]
    assert not [file for file in kept if file.is_file() and KEY.encode() in file.read_bytes()]


@pytest.mark.broad
def test_every_shipped_model_launches(owner):
    worker = owner["spark-b"]
    for profile in ("qwen-tp2-vllm", "glm-tp2", "gpt-oss", "nemotron-rpc"):
        assert owner.json("up", profile)["state"] == "ready", profile
        assert "simulated" in owner.chat()
    glm = next(start["argv"] for start in worker.record("start") if "glm47" in start["argv"])
    assert json.loads(glm[glm.index("--speculative-config") + 1]) == {
        "method": "dflash",
        "model": "incoai/GLM-5.3-Flash-DFlash2",
        "num_speculative_tokens": 7,
    }
    assert owner.engines("spark-b") == ["ggml-rpc-server"]


@pytest.mark.timeout(600)
@pytest.mark.broad
def test_ranks_meet_in_a_mesh_in_a_ring_and_on_one_rail(tmp_path):
    for nodes, engines, cabling in (
        (3, ["vllm", "flare"], {"topology": "mesh"}),
        (4, ["vllm", "flare"], {"topology": "ring"}),
        (2, ["sglang"], {"rails": 1}),
    ):
        with SimCluster.start(tmp_path / str(nodes), nodes, owner_pid=os.getpid(), **cabling) as cluster:
            owner = Owner(cluster, nodes)
            try:
                for engine in engines:
                    owner.profile("it", llm=small(engine, nodes="all"))
                    assert owner.json("up", "it")["state"] == "ready", (cabling, engine)
                    assert f"on {nodes} simulated" in owner.chat()
            finally:
                owner.leave()

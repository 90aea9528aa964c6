"""`up`, `down` and `restart` when things go well."""

import pytest

from tests.support.profiles import small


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

"""`up` and `down` when things go well."""

import collections

import pytest

from sparkctl.wire.requests import Http
from tests.control.clock import MAX_DELAY
from tests.support.facts import A0, B0
from tests.support.profiles import small

# How often these are asked depends on how long an engine takes, and not on how many nodes there are.
POLLS = {"WatchNode", "ReadLog", "FindListeners", "Http", "Hello"}


def test_the_dry_run_is_the_launch_and_changes_nothing(owner):
    owner["spark-b"].gid_indexes = {A0: 6, B0: 6}
    own = {"memory": {"reserve": "28GiB"}, "args": ["--port=8123"], "env": {"NCCL_DEBUG": "INFO"}}
    owner.profile("it", llm=small("vllm", nodes=2, **own))
    planned = owner.json("up", "it", "--dry-run")["ranks"]
    shown = owner.run("up", "it", "--dry-run").stdout
    assert owner.orders() == []
    assert "--port: yours, from `args`\n" in shown
    assert "NCCL_DEBUG: yours, from `env`, in place of WARN" in shown
    assert "NCCL_IB_GID_INDEX: read from spark-b: rocep1s0f0 at GID index 6" in shown
    assert (
        "--gpu-memory-utilization 0.67: (115.7 GiB available on the tightest node - 28.0 GiB reserve" in shown
    )

    assert owner.json("up", "it")["workloads"][0]["endpoint"].endswith(":8123")
    for spark, plan in zip(owner.sparks, planned, strict=True):
        assert list(spark.rank().spec.argv) == plan["argv"]
        assert plan["env"].items() <= spark.rank().env.items()


def test_sixteen_nodes_with_one_rail_each_are_asked_no_more_than_two(sparks):
    owner = sparks(16)

    def requests_during(*words):
        for spark in owner.sparks:
            spark.gid_indexes, spark.requests = {A0: 3}, []
        owner.run(*words)
        kinds = ([type(request).__name__ for _, request in spark.requests] for spark in owner.sparks)
        return [collections.Counter(kind for kind in own if kind not in POLLS) for own in kinds]

    owner.profile("two", llm=small("vllm", nodes=2))
    owner.profile("all", llm=small("vllm", nodes="all"))
    of_two = requests_during("up", "two")[1]
    owner.run("down")
    of_sixteen = requests_during("up", "all")
    assert all(asked["Start"] == 1 and asked <= of_two for asked in of_sixteen), (of_two, of_sixteen)
    assert {spark.rank().env["NCCL_IB_HCA"].lstrip("=") for spark in owner.sparks} == {A0}
    assert {spark.network.logins for spark in owner.sparks} == {1}


def test_down_works_with_a_broken_cluster_file_and_kills_what_ignores_it(owner):
    owner.profile("it", llm=small("vllm", nodes=2))
    owner.run("up", "it")
    (owner.home / "cluster.yaml").write_text("nodes: [spark-a\n")
    owner.crash()
    assert "cluster.yaml:2" in owner.run("up", exit=2).stderr
    head, began, owner["spark-a"].ignores_sigterm = owner["spark-a"].rank(), owner.now, True
    assert [one["node"] for one in owner.run("down").call.said("killed")] == ["spark-a"]
    assert 30 <= head.ended - began < 30 + MAX_DELAY and owner.nothing_runs()


def test_a_stop_that_cannot_be_seen_stays_pending_and_blocks_only_its_node(owner):
    owner.run("up", "qwen-tp2")
    a, b = owner.sparks
    b.unplug()
    status = owner.until("unknown")
    assert [rank["state"] for rank in status["workloads"][0]["ranks"]] == ["ready", "unknown"]
    assert [node["state"] for node in status["nodes"]] == ["up", "unreachable"]
    assert "cannot stop qwen on spark-b" in owner.run("down", exit=1).stderr
    assert (a.workloads(), b.workloads()) == ([], ["qwen"])
    assert owner.json("up", "gpt-oss")["state"] == "unknown"

    owner.crash()
    b.plug_in()
    owner.until("ready")
    assert (a.workloads(), b.workloads()) == (["gpt-oss"], [])


def test_logs_follow_a_restart(owner):
    owner.run("up", "gpt-oss")
    following = owner.begin("logs", follow=True)
    owner.wait(1)
    owner.run("restart")
    owner.wait(1)
    lines = collections.defaultdict(list)
    for piece in following.messages:
        lines[piece["generation"], piece["node"]] += piece["lines"]
    logs = [rank.log.decode().splitlines() for rank in owner["spark-a"].history]
    assert lines == {(1, "spark-a"): logs[0], (2, "spark-a"): logs[1]}


def test_following_no_earlier_events_gives_only_the_new_ones(owner):
    owner.run("up", "qwen-tp2")
    following = owner.begin("events", limit=0, follow=True)
    owner.run("pause")
    assert owner.wait_for(lambda: [event["kind"] for event in following.messages]) == ["paused"]


@pytest.mark.parametrize("load", [300.2, 300.5, 300.8])
def test_after_a_long_load_the_line_that_a_server_logs_as_it_listens_brings_the_probe_forward(owner, load):
    owner.profile("it", llm=small("vllm"))
    spark = owner["spark-a"]
    spark.load_seconds = load
    owner.run("up", "it")

    first_probe = next(time for time, request in spark.requests if isinstance(request, Http))
    assert 0 <= first_probe - spark.rank().ready < 0.2

"""Operations: their claims, the queue, `wait` and `cancel`."""

import pytest

from sparkctl.wire.requests import DropCaches, Gather
from tests.control.owner import FAILED, OK, REFUSED, REVERTED, USAGE
from tests.support.profiles import small


@pytest.fixture
def two(owner):
    """Workload `a` is on spark-a and `b` on spark-b, each with one recovery."""
    workloads = {name: small("vllm", nodes=[f"spark-{name}"], recovery={"limit": 1}) for name in "ab"}
    owner.profile("two", **workloads)
    return owner


def outcomes(owner):
    return [(one["kind"], one["outcome"] or one["state"]) for one in owner.json("operations")["operations"]][
        ::-1
    ]


def test_operations_on_different_nodes_run_together(two):
    two.run("up", "two")
    two["spark-a"].load_seconds = 200
    slow = two.begin("restart", workload="a")
    two.hears("starting", 3)
    assert "needs spark-a too" in two.run("up", "comfy", "--add", exit=REFUSED).stderr
    assert "`restart` is still running" in two.run("up", "gpt-oss", exit=REFUSED).stderr
    assert "while `restart` is running" in two.run("test", "a", exit=REFUSED).stderr
    two.run("restart", "b")
    two.run("down", "b")
    assert (slow.exit, [one["nodes"] for one in two.status()["operations"]]) == (None, [["spark-a"]])
    two.finish(slow)
    assert two.workloads() == {"a": "ready", "b": "stopped"}
    assert outcomes(two) == [
        *[("up", "succeeded"), ("restart", "succeeded"), ("up", "refused"), ("up", "refused")],
        *[("restart", "succeeded"), ("down", "succeeded")],
    ]


@pytest.mark.parametrize("node", ["spark-a", "spark-b"])
def test_an_operation_does_not_spend_another_workloads_recovery(two, node):
    two.profile("side", side={"engine": "ollama", "class": "always-on", "nodes": [node]})
    two.run("up", "two")
    two.run("up", "side", "--add")
    gate = two["spark-a"].hold(DropCaches)
    two["spark-a"].kill("a")
    two.wait_for(lambda: gate.held)
    down = two.begin("down", workload="side")
    two.wait(5)
    gate.release()
    two.finish(down)
    two.until("ready")
    assert ("recovery", "succeeded") in outcomes(two)


@pytest.mark.parametrize(("deaths", "code"), [(1, OK), (2, FAILED)])
def test_up_is_judged_by_its_end_and_a_long_load_delays_no_recovery(two, deaths, code):
    two["spark-b"].load_seconds = 200
    up = two.begin("up", profile="two")
    for count in range(1, deaths + 1):
        two.hears("ready", count)
        two["spark-a"].kill()
    two.wait(120)
    assert (up.exit, bool(two["spark-a"].running())) == (None, code == OK)
    two.finish(up, code)
    assert two.workloads() == {"a": "ready" if code == OK else "failed", "b": "ready"}


def test_queued_operations_run_in_order_and_outlast_the_daemon(owner):
    for spark in owner.sparks:
        spark.load_seconds = 100
    owner.run("up", "qwen-tp2", "--no-wait")
    for command in (["up", "video"], ["up", "gpt-oss"], ["restart"], ["down"]):
        owner.run(*command, "--queue", "--no-wait")
    assert [one["state"] for one in owner.status()["operations"]] == ["running", *["queued"] * 4]
    owner.run("cancel", 5)
    owner.crash()
    assert owner.json("wait")["profile"] == "gpt-oss"
    assert [one.labels.workload for one in owner["spark-a"].history] == ["qwen", "ltx", "gpt-oss", "gpt-oss"]
    assert [outcome for _, outcome in outcomes(owner)] == [*["succeeded"] * 4, "cancelled"]


def test_wait_exits_as_the_command_would_have_also_after_its_end(owner):
    owner.run("wait")
    owner.run("up", "qwen-tp2")
    owner["spark-a"].fail_starts("ValueError: a bad build")
    owner["spark-a"].load_seconds = 100
    number = owner.json("up", "gpt-oss", "--no-wait")["id"]
    assert "has not ended after 5s, and goes on" in owner.run("wait", "--timeout", "5s", exit=FAILED).stderr
    owner.run("up", "video", exit=REFUSED)
    live = owner.run("wait", exit=REVERTED)
    owner.crash()
    for words in ([], [number]):
        later = owner.run("wait", *words, exit=REVERTED)
        assert "gpt-oss: starting on spark-a" in later.stderr and later.call.error == live.call.error
        assert ("No operation is running" in later.stderr) == (not words)
    assert "No operation is running" not in live.stderr
    owner.run("wait", 99, exit=USAGE)


def test_a_cancel_is_never_dropped(owner):
    owner.run("up", "qwen-tp2")
    ranks = owner.ranks()
    up, cancel = owner.begin("up", profile="video"), owner.begin("cancel")
    owner.finish(cancel)
    assert (owner.finish(up, REFUSED).error, owner.ranks()) == ("cancelled, and nothing was changed", ranks)

    owner["spark-a"].load_seconds = 100
    owner.run("up", "video", "--no-wait")
    owner.hears("starting", 3)
    owner.begin("cancel")
    owner.wait(0)
    owner.crash()
    assert owner.json("wait", exit=REVERTED)["profile"] == "qwen-tp2"
    assert [outcome for _, outcome in outcomes(owner)] == ["succeeded", "cancelled", "cancelled"]


def test_cancel_asks_which_when_several_run(two):
    two.run("up", "two")
    for spark in two.sparks:
        spark.load_seconds = 100
    for name in "ab":
        two.run("restart", name, "--no-wait")
    assert "`sparkctl cancel 3` (restart b)" in two.run("cancel", exit=REFUSED).stderr
    two.hears("starting", 4)
    two.run("cancel", 3)
    two.run("wait")
    assert two.workloads() == {"a": "ready", "b": "stopped"}


def test_a_command_that_was_being_checked_when_the_daemon_died_is_not_run_later(owner):
    gate = owner["spark-a"].hold(Gather)
    owner.begin("up", profile="qwen-tp2")
    owner.wait_for(lambda: gate.held)
    owner.crash()
    gate.release()
    owner.wait(60)
    assert (outcomes(owner), owner.nothing_runs()) == ([("up", "failed")], True)


def test_the_owners_command_takes_the_place_of_a_leases_end(owner):
    owner.run("up", "qwen-tp2")
    owner.run("up", "video", "--for", "1m")
    owner["spark-a"].load_seconds = 200
    owner.wait_for(lambda: owner["spark-a"].running("qwen"))
    owner["spark-a"].load_seconds = 1
    owner.run("up", "gpt-oss")
    owner.wait(60)
    assert [spark.workloads() for spark in owner.sparks] == [["gpt-oss"], []]
    assert outcomes(owner)[2:] == [("return", "cancelled"), ("up", "succeeded")]


def test_a_queued_command_is_judged_in_its_turn(owner):
    for spark in owner.sparks:
        spark.load_seconds = 100
    owner.run("up", "qwen-tp2", "--no-wait")
    owner.run("up", "video", "--queue", "--no-wait")
    owner.run("restart", "ltx", "--queue")


def test_adding_a_profile_does_not_cancel_a_leases_end(owner):
    owner.run("up", "qwen-tp2")
    owner.run("up", "video", "--for", "1m")
    owner["spark-a"].load_seconds = 200
    owner.wait_for(lambda: owner["spark-a"].running("qwen"))
    q = owner["spark-a"].running("qwen")
    owner["spark-a"].load_seconds = 1
    owner.run("up", "comfy", "--add", exit=None)
    owner.wait(400)
    assert owner["spark-a"].running("qwen") == q
    assert ("return", "succeeded") in outcomes(owner)


def test_a_lease_ends_beside_a_running_job(owner):
    owner.run("up", "comfy", "--add", "--for", "1m")
    owner.profile("batch", "job: {nodes: [spark-a]}")
    owner["spark-a"].program_seconds = 5000
    owner.run("run", "batch", "--no-wait", "--", "render")
    owner.wait(600)
    assert owner["spark-a"].workloads() == ["job"], (
        owner.run("status", exit=None).stdout + owner.run("down", "comfy", exit=None).stderr
    )


def test_an_up_claims_no_workload_that_it_leaves_alone(owner):
    owner.profile("two", **{n: small("vllm", nodes=[f"spark-{n}"]) for n in "ab"})
    owner.run("up", "two")
    owner["spark-a"].load_seconds = 200
    owner.run("up", "--set", "workloads.a.env.A=b", "--no-wait")
    owner.run("restart", "b")


def test_a_queued_command_that_a_full_disk_broke_off_is_not_run_by_a_later_daemon(owner):
    gate = owner["spark-a"].hold(Gather)
    call = owner.begin("up", profile="qwen-tp2", queue=True)
    owner.wait_for(lambda: gate.held)
    owner.fill_disk()
    gate.release()
    owner.finish(call, FAILED)
    owner.fill_disk(False)
    owner.wait(1)
    owner.crash()
    owner.wait(30)
    assert owner.starts() == [0, 0]

"""Preflight, where it depends on time, on an order or on what the daemon remembers."""

from sparkctl.wire.requests import Gather, TryPaths
from tests.control.owner import OK, REFUSED
from tests.support import facts
from tests.support.profiles import small


def problems(owner, profile=None, exit=OK, **body):
    findings = owner.ask("preflight", exit, profile=profile, **body)["findings"]
    return {
        (one["check"], one["node"], one["level"]): one["message"] for one in findings if one["level"] != "ok"
    }


def test_four_healthy_nodes_raise_no_alarm_and_each_rail_is_tried_only_to_the_next_node(sparks):
    owner = sparks(4)

    assert problems(owner) == {}

    assert [sum(len(one.paths) for one in spark.asked(TryPaths)) for spark in owner.sparks] == [2] * 4


def test_a_frozen_node_fails_one_check_and_the_others_are_still_judged(owner):
    owner.status()
    owner["spark-b"].freeze()

    found = problems(owner, exit=REFUSED)

    assert found.keys() == {("ssh", "spark-b", "fail")}
    assert "no answer within 4s" in found["ssh", "spark-b", "fail"]


def test_what_has_changed_since_the_last_known_good_release_is_named(owner):
    owner.run("up", "qwen-tp2")
    owner.ask("mark", release=1, verdict="good")
    assert problems(owner, only=["drift"]) == {}

    owner["spark-b"].driver = "580.142"
    del owner["spark-b"].gid_indexes[facts.B0]

    drift = problems(owner, only=["drift"])["drift", "spark-b", "warn"]
    assert "the driver on spark-b changed from 580.178.04 to 580.142" in drift
    assert "the rails on spark-b changed from enp1s0f0np0 at" in drift


def test_a_rank_that_ends_meanwhile_is_not_taken_for_a_stranger(owner):
    a, b = owner.sparks
    owner.profile("it", llm=small("vllm", nodes=1, recovery={"limit": 0}))
    owner.run("up", "it")
    gate, asked = b.hold(Gather), len(a.asked(Gather))

    checking = owner.begin("preflight", profile="qwen-tp2", only=["port"])
    owner.wait_for(lambda: gate.held and len(a.asked(Gather)) > asked)
    a.kill()
    owner.wait_for(lambda: owner.events("failed"), seconds=3)
    gate.release()

    assert {one["level"] for one in owner.finish(checking)["findings"]} == {"ok"}

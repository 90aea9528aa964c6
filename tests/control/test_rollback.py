"""Releases, and the way back to a known-good one."""

from tests.control.owner import FAILED, HOUR, REFUSED
from tests.control.spark import Unit
from tests.support.profiles import small


def rolled_back(owner):
    owner.hears("rolled-back")
    return owner.until("ready")


def test_a_rollback_outlives_a_rebuild_in_place_and_a_changed_file(owner):
    owner.profile("mine", "extends: qwen-tp2")
    owner.run("up", "mine")
    assert 600 <= owner.hears("known-good")["time"] - owner.events("ready")[0]["time"] < 630
    (good,) = owner["spark-b"].kept_builds

    owner.profile("mine", changed := "extends: qwen-tp2\nvars: {drafts: 2}\n")
    for spark in owner.sparks:
        spark.rebuild()
        spark.driver = "580.200.01"
    assert owner.json("up")["known_good"] is False
    assert good not in owner["spark-b"].rank().command
    fixable, not_fixable = owner.run("releases", "diff", 1, 2).stdout.split("A rollback will not fix these:")
    assert "qwen.vars.drafts changed: 3 -> 2" in fixable
    assert "qwen's binary on spark-b changed" in fixable
    assert "the driver on spark-a changed: 580.178.04 -> 580.200.01" in not_fixable

    assert "a rollback will not fix this" in owner.run("rollback").stderr
    assert good in owner["spark-b"].rank().command
    assert owner.marks() == {2: "bad", 1: "good"}
    assert (owner.home / "profiles/mine.yaml").read_text() == changed
    assert "the file of mine differs from what runs" in owner.run("status").stdout
    assert "release 2 again, which is marked bad" in owner.run("up").stderr
    owner.run("rollback")
    owner.run("rollback", exit=REFUSED)

    owner["spark-b"].kill()
    owner.hears("recovered")
    assert good in owner["spark-b"].rank().command

    ranks = owner.ranks()
    owner["spark-a"].kept_builds.clear()
    assert "no copy of the old one is kept" in owner.run("restart", exit=REFUSED).stderr
    assert owner.ranks() == ranks


def test_an_unproven_release_that_spends_its_budget_is_rolled_back_once(owner):
    owner.profile("old", llm=small("llama.cpp", recovery={"limit": 0}))
    owner.profile("new", llm=small("vllm", recovery={"limit": 1}))
    owner.run("up", "old")
    owner.hears("known-good")
    owner.run("up", "new")
    owner["spark-a"].kill()
    owner.hears("recovered")
    owner["spark-a"].kill()
    assert (rolled_back(owner)["profile"], owner.marks()) == ("old", {2: "bad", 1: "good"})

    owner["spark-a"].kill()
    owner.wait(HOUR)
    assert owner.kinds("rolling-back", "rolled-back", "failed") == ["rolling-back", "rolled-back", "failed"]
    assert owner.nothing_runs()


def fail_a_new_release(owner, **old):
    owner.profile("old", llm=small("vllm", **old))
    owner.profile("new", llm=small("flare", recovery={"limit": 0}))
    owner.run("up", "old")
    owner.run("releases", "mark", 1, "good")
    owner.run("up", "new")
    owner["spark-a"].kill()


def test_a_recovery_after_an_unattended_rollback_still_reports_unequal_drivers(owner):
    fail_a_new_release(owner, nodes=2)
    rolled_back(owner)
    owner["spark-b"].driver = "590.48.01"
    owner["spark-b"].kill()
    assert "590.48.01" in owner.hears("degraded")["message"]


def test_an_automatic_rollback_that_is_refused_is_not_said_to_be_under_way(owner):
    fail_a_new_release(owner, nodes=["spark-b"])
    owner["spark-b"].unplug()
    owner.wait(600)
    assert owner.kinds("rolling-back", "rolled-back", "failed") == ["rolling-back", "failed"]
    assert "ssh on spark-b" in owner.json("status", exit=FAILED)["workloads"][0]["reasons"][0]


def test_trials_and_misses_never_become_known_good_and_kept_builds_are_bounded(owner):
    spark, workload = owner["spark-a"], small("flare", build={"binary": "~/flare/flare"})
    owner.profile("it", f"known_good_after: 10s\nworkloads: {{w: {workload}}}")
    owner.run("up", "it")
    owner.hears("known-good")
    (good,) = spark.kept_builds
    for _ in range(6):
        spark.rebuild()
        owner.run("up", "--set", "description=a trial")
    owner.wait(60)
    owner.profile("miss", "extends: it\nworkloads: {w: {expect: {kv_tokens: '>=999999999'}}}")
    owner.run("up", "miss")
    owner.wait(600)

    assert [number for number, mark in owner.marks().items() if mark] == [1]
    assert len(spark.kept_builds) == 5 and good in spark.kept_builds


def test_a_bad_release_that_has_an_external_service_does_not_break_the_next_up(owner):
    owner.profile("it", llm=small("vllm"), speech={"engine": "external", "user_unit": "speech.service"})
    owner["spark-a"].units["user_unit:speech.service"] = Unit(2**30)
    owner.run("up", "it")
    owner.run("releases", "mark", 1, "bad")
    owner.run("down")
    assert "llm would run just as in release 1" in owner.run("up", "it").stderr

"""Releases, and the way back to a known-good one."""

import hashlib
import shlex
from pathlib import Path

import pytest

from tests.support.profiles import IMAGES, small

SOON_GOOD = "extends: qwen-tp2\nknown_good_after: 100ms\n"


def running_binary(owner):
    program = shlex.quote(owner["spark-b"].record("start")[-1]["argv"][0])
    return hashlib.sha256(owner.shell("spark-b", f"cat {program}").encode()).hexdigest()


def marks(owner):
    return {release["id"]: release["mark"] for release in owner.json("releases")["releases"]}


def test_a_rollback_outlives_a_rebuild_in_place_and_a_changed_file(owner):
    owner.profile("mine", SOON_GOOD)
    owner.run("up", "mine")
    owner.hears("known-good")
    good = running_binary(owner)

    owner.profile("mine", changed := "extends: qwen-tp2\nvars: {drafts: 2}\n")
    for spark in owner.sparks:
        spark.inject("rebuild")
        spark.inject("driver", version="580.200.01")
    assert owner.json("up")["known_good"] is False
    assert running_binary(owner) != good

    fixable, not_fixable = owner.run("releases", "diff", 1, 2).stdout.split("A rollback will not fix these:")
    assert "qwen.vars.drafts changed: 3 -> 2" in fixable
    assert "qwen's binary on spark-b changed" in fixable
    assert "the driver on spark-a changed: 580.178.04 -> 580.200.01" in not_fixable

    assert "a rollback will not fix this" in owner.run("rollback").stderr
    assert running_binary(owner) == good
    assert marks(owner) == {2: "bad", 1: "good"}
    assert (owner.home / "profiles/mine.yaml").read_text() == changed
    assert "the file of mine differs from this release" in owner.run("status").stdout
    assert "release 2 again, which is marked bad" in owner.run("up").stderr
    owner.run("rollback")
    assert "no other known-good release" in owner.run("rollback", exit=3).stderr

    owner["spark-b"].inject("kill-rank")
    owner.hears("recovered")
    assert running_binary(owner) == good

    pids = owner.pids()
    owner.shell("spark-a", "rm -r .local/state/sparkctl-node/builds")
    assert "no copy of the old one is kept" in owner.run("restart", exit=3).stderr
    assert owner.pids() == pids


@pytest.mark.lab_too
def test_a_rollback_outlives_a_moved_tag_and_a_prune(owner):
    owner.profile("it", llm=small("vllm", in_docker=True))
    owner.run("up", "it")
    owner.run("releases", "mark", 1, "good")
    good = owner["spark-a"].containers()[0]["Image"]

    owner["spark-a"].inject("retag", image=IMAGES["vllm"])
    owner.run("up", "it")
    assert owner["spark-a"].containers()[0]["Image"] != good
    owner.shell("spark-a", "docker image prune -f")

    assert owner.json("rollback")["release"] == 1
    assert owner["spark-a"].containers()[0]["Image"] == good


def test_an_unproven_release_that_spends_its_budget_is_rolled_back_once(owner):
    owner.profile(
        "old", "known_good_after: 100ms\nextends: gpt-oss\nworkloads: {gpt-oss: {recovery: {limit: 0}}}"
    )
    owner.profile("new", llm=small("vllm", recovery={"limit": 1}))
    owner.run("up", "old")
    owner.hears("known-good")
    owner.run("up", "new")

    owner["spark-a"].inject("kill-rank")
    owner.hears("recovered")
    owner["spark-a"].inject("kill-rank")

    assert "never known-good, so going back to release 1" in owner.hears("rolling-back")
    owner.hears("operation", "rollback: done")
    assert (owner.status()["profile"], marks(owner)) == ("old", {2: "bad", 1: "good"})
    owner["spark-a"].inject("kill-rank")
    owner.hears("failed", "stays down")
    assert len(owner.events("rolling-back")) == 1


def test_a_recovery_after_an_unattended_rollback_still_reports_unequal_drivers(owner):
    owner.profile("old", llm=small("vllm", nodes=2))
    owner.profile("new", llm=small("sglang", recovery={"limit": 0}))
    owner.run("up", "old")
    owner.run("releases", "mark", "1", "good")
    owner.run("up", "new")
    owner["spark-a"].inject("kill-rank")
    owner.hears("operation", "rollback: done")

    owner["spark-b"].inject("driver", version="590.48.01")
    owner["spark-b"].inject("kill-rank")

    assert "590" in owner.hears("degraded")


def test_trials_and_misses_never_become_known_good_and_kept_builds_are_bounded(owner):
    owner.profile(
        "it", f"known_good_after: 1ms\nworkloads: {{w: {small('flare', build={'binary': '~/flare/flare'})}}}"
    )
    owner.run("up", "it")
    owner.hears("known-good")
    builds = owner["spark-a"].home / ".local/state/sparkctl-node/builds"
    (good,) = builds.iterdir()

    for _ in range(6):
        owner["spark-a"].inject("rebuild")
        owner.run("up", "--set", "description=a trial")
    owner.profile("miss", "extends: it\nworkloads: {w: {expect: {kv_tokens: '>=999999999'}}}")
    owner.run("up", "miss")

    owner.stays(lambda status: not status["known_good"])
    assert [number for number, mark in marks(owner).items() if mark] == [1]
    assert len(list(builds.iterdir())) == 5
    assert Path(good).exists()

"""What the daemon tells a node to spare, and how a prune gets on with launches, lost nodes and its own death."""

import pytest

from sparkctl.cli.dashboard.panels import node_lines
from sparkctl.errors import Exit
from sparkctl.monitoring.prometheus.metrics import exposition
from sparkctl.wire.disk import Remove
from sparkctl.wire.requests import Start
from tests.support.openapi import mismatches
from tests.support.profiles import small

FAILED, USAGE, REFUSED = Exit.FAILED, Exit.USAGE, Exit.REFUSED


def fetch(owner, *names):
    for node in ("spark-a", "spark-b"):
        owner[node].fetched |= {f"/models/{name}" for name in names}


def left(owner, node="spark-b"):
    return sorted(name.removeprefix("/models/") for name in owner[node].fetched)


def model(name, **settings):
    return small("vllm", model=f"/models/{name}", **settings)


def delete_profiles(owner):
    for file in owner.home.glob("profiles/*"):
        file.unlink()


def test_every_profile_keeps_its_models_on_every_node_whether_or_not_it_fits_the_cluster(owner):
    fetch(owner, "one", "draft", "four", "away", "spare")
    owner.profile("one", llm=model("one", args=["--speculative-config", '{"model": "/models/draft"}']))
    owner.profile("four", llm=model("four", nodes=4))
    owner.profile("away", llm=model("away", nodes=["spark-z"]))
    usage = owner.json("disk")
    assert not mismatches("disk", usage) and usage["items"][0]["needed_by"] == ["profile away"]

    plan = owner.json("disk", "prune", "--dry-run")
    assert not mismatches("dry_run_prune", plan) and plan["bytes"] == usage["prunable_bytes"] > 0
    assert "--yes" in owner.run("disk", "prune", exit=REFUSED).stderr and "spare" in left(owner)
    assert (
        "profile four"
        in owner.run("disk", "prune", "-y", "/models/spare", "/models/four", exit=REFUSED).stderr
    )
    assert 'did you mean "/models/spare"' in owner.run("disk", "prune", "/models/sprae", exit=USAGE).stderr
    assert not owner.json("disk", "prune", "--yes", "--unused-for", "1d")[
        "items"
    ]  # nothing tells its last use

    assert owner.json("disk", "prune", "--yes")["items"] == plan["items"]
    assert left(owner) == ["away", "draft", "four", "one"]


def test_every_stored_release_keeps_its_models_until_the_owner_lets_the_old_ones_go(owner):
    names = ["old", "good", "before", "now", "added", "fallback", "trial"]
    fetch(owner, *names)
    for name in names:
        owner.profile(name, llm=model(name))
    owner.profile("added", extra=model("added", nodes=["spark-b"], port=8001))
    owner.profile("now", f"fallback: fallback\nworkloads: {{llm: {model('now')}}}")
    owner.run("up", "old")
    owner.run("up", "good")
    owner.run("releases", "mark", "2", "good")
    owner.run("up", "old", "--set", "workloads.llm.model=/models/trial")
    owner.run("up", "before")
    owner.run("up", "now")
    owner.run("up", "added", "--add")
    delete_profiles(owner)

    assert not owner.json("disk", "prune", "--yes")["items"]
    assert "add --old-releases" in owner.run("disk", "prune", "/models/old", exit=REFUSED).stderr
    assert (
        "old release 1 (old) will no longer start"
        in owner.run("disk", "prune", "--old-releases", "-y").stdout
    )
    assert left(owner) == ["added", "before", "fallback", "good", "now"]


@pytest.mark.parametrize("text", ["workloads: [", "\n", "extends: gone", "workloads: {llm: {engine: vlm}}"])
def test_a_profile_that_cannot_be_read_may_need_anything(owner, text):
    fetch(owner, "one")
    owner.profile("broken", text)
    assert owner.json("disk")["items"][0]["needed_by"] == ["perhaps profile broken"]
    assert "broken.yaml" in owner.run("disk", "prune", "--yes", exit=REFUSED).stderr
    assert left(owner) == ["one"]


def test_only_what_was_shown_goes_and_not_if_it_has_become_needed(owner):
    fetch(owner, "one", "two")
    shown = [item["id"] for item in owner.json("disk", "prune", "--dry-run")["items"]]
    fetch(owner, "three")
    owner.profile("one", llm=model("one"))

    owner.ask("api:prune", only=shown)

    assert "one stays on spark-b: it is needed by profile one" in owner.run("wait", exit=FAILED).stdout
    assert left(owner) == ["one", "three"]


def test_a_prune_and_a_launch_never_overlap(owner):
    fetch(owner, "spare")
    owner.profile("one", llm=model("one"))
    gate = owner["spark-a"].hold(Start)
    owner.run("up", "one", "--no-wait")
    assert "`up` is still running" in owner.run("disk", "prune", "--yes", exit=REFUSED).stderr
    owner.run("disk", "prune", "--yes", "--node", "spark-b")
    assert (left(owner, "spark-a"), left(owner)) == (["spare"], [])
    gate.release()
    owner.run("wait")

    gate = owner["spark-a"].hold(Remove)
    owner.ask("api:prune")
    owner.wait_for(lambda: gate.held)
    refusal = owner.run("up", "one", "--set", "workloads.llm.model=/models/spare", exit=REFUSED).stderr
    assert "`prune` is still running" in refusal


def test_a_running_job_is_not_in_the_way_and_keeps_its_models(owner):
    fetch(owner, "spare", "job")
    owner.profile("batch", f"job: {{nodes: 1}}\nworkloads: {{llm: {model('job')}}}")
    owner.run("run", "batch", "--no-wait", "--", "render")
    owner.wait_for(lambda: owner["spark-a"].running("job"))
    delete_profiles(owner)
    owner.run("disk", "prune", "--yes", "--old-releases")
    assert left(owner) == ["job"]


def test_a_lost_node_is_left_out_and_said_to_be(owner):
    fetch(owner, "spare")
    owner["spark-b"].unplug()
    assert owner.json("disk", exit=FAILED)["unreachable"] == ["spark-b"]
    assert "spark-b did not answer" in owner.json("disk", "prune", "--yes", exit=FAILED)["error"]
    assert (left(owner, "spark-a"), left(owner)) == ([], ["spare"])


def test_the_next_daemon_does_not_go_on_deleting(owner):
    fetch(owner, "spare")
    gate = owner["spark-b"].hold(Remove)
    owner.ask("api:prune")
    owner.wait_for(lambda: gate.held and not left(owner, "spark-a"))
    owner.crash()
    owner.wait(600)
    assert "interrupted" in owner.json("operations")["operations"][0]["error"] and len(gate.held) == 1
    assert "/models/spare" in owner.hears("pruning")["message"]


def test_another_controller_cannot_know_what_is_needed(owner):
    fetch(owner, "spare")
    owner.profile("one", llm=model("one", nodes=2))
    owner.run("up", "one")
    laptop = owner.cluster.owner()
    assert all(item["needed_by"] for item in laptop.json("disk")["items"])
    assert "another sparkctl" in laptop.run("disk", "prune", "--yes", exit=REFUSED).stderr


def test_top_and_the_metrics_show_the_free_disk_of_each_node_that_answers(owner):
    owner["spark-b"].unplug()
    snapshot = owner.json("top")
    assert ["900 GiB" in line.plain for line in node_lines(snapshot["nodes"], 80)] == [False, True, False]
    series = [
        line
        for line in exposition(snapshot).decode().splitlines()
        if line.startswith("sparkctl_node_disk_free")
    ]
    assert series == ['sparkctl_node_disk_free_bytes{node="spark-a"} 9.663676416e+11']

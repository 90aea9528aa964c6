"""`fallback:` in a profile."""

import itertools

import pytest

from tests.control.owner import FAILED, USAGE
from tests.control.test_notify import INBOX, inbox  # noqa: F401
from tests.support.profiles import small


@pytest.fixture
def serving(owner):
    owner.profile(
        "big",
        f"fallback: little\nworkloads: {{llm: {small('vllm', nodes=2, recovery={'limit': 1, 'window': '10m'})}}}",
    )
    owner.profile("little", spare=small("llama.cpp"))
    owner.run("up", "big")
    return owner


def fallen_back(owner):
    return owner.wait_for(lambda: (now := owner.status())["fallback"] and not now["operation"] and now)


@pytest.mark.parametrize(("lost", "left"), [("spark-a", "spark-b"), ("spark-b", "spark-a")])
def test_it_serves_on_whichever_node_is_left_and_the_owner_is_told(serving, inbox, lost, left):  # noqa: F811
    owner = serving
    owner.configure(notify=[INBOX])
    owner.profile("little", "broken: [")
    owner[lost].power_off()
    began, status = owner.now, fallen_back(owner)
    assert (status["fallback"]["profile"], status["profile"], owner[left].workloads()) == (
        "little",
        "big",
        ["spare"],
    )
    assert 30 <= owner[left].rank().began - began < 120
    assert "little serves in place of big" in owner.run("status", exit=FAILED).stdout
    owner.crash()
    owner.wait(200)

    owner[lost].power_on()
    began = owner.now
    assert (owner.until("ready")["profile"], owner[left].workloads()) == ("big", ["llm"])
    assert owner[left].rank().began - began >= 60
    owner.wait(5)
    assert [len(inbox.bodies(f"big {what}")) for what in ("fell back", "is back")] == [1, 1]


@pytest.mark.parametrize("node", ["spark-a", "spark-b"])
def test_a_model_that_answers_is_not_replaced_because_ssh_is_away(serving, node):
    ranks = serving.ranks()
    serving[node].stop_sshd()
    serving.wait(300)
    assert (serving.ranks(), serving.status()["fallback"]) == (ranks, None)


def test_a_node_that_keeps_dying_is_trusted_later_each_time(serving):
    owner, waits = serving, []
    for _ in range(3):
        owner["spark-b"].power_off()
        fallen_back(owner)
        owner["spark-b"].power_on()
        began = owner.now
        owner.until("ready")
        waits.append(owner["spark-b"].rank().began - began)
    assert all(later > earlier * 1.4 for earlier, later in itertools.pairwise(waits)), waits


def test_a_spent_budget_brings_the_fallback_until_the_window_is_over(serving):
    owner = serving
    owner["spark-b"].kill()
    owner.hears("recovered")
    owner["spark-b"].kill()
    assert "sparkctl gave up on" in fallen_back(owner)["fallback"]["reason"]
    spare = owner["spark-a"].rank("spare")
    owner.wait(500)
    assert spare.running
    assert owner.until("ready")["profile"] == "big"


@pytest.mark.parametrize("command", [["down"], ["down", "spare"], ["down", "llm"]])
def test_down_ends_the_fallback_and_the_real_profile(serving, command):
    serving["spark-b"].power_off()
    fallen_back(serving)
    serving.run(*command, exit=None)
    serving["spark-b"].power_on()
    serving.wait(300)
    assert (serving.status()["state"], [one.running() for one in serving.sparks]) == ("stopped", [[], []])


def test_a_fallback_is_checked_at_up_and_costs_no_mark(serving):
    owner = serving
    owner["spark-b"].missing = {"/home/ops/models/small.gguf"}
    owner.profile("other", "extends: little")
    owner.profile("big", (owner.home / "profiles/big.yaml").read_text().replace("little", "other"))
    again = owner.run("up")
    assert again.call["release"] == 1 and "the fallback other could not serve on spark-b" in again.stderr
    owner.profile("typo", "extends: big\nfallback: litle")
    assert 'did you mean "little"' in owner.run("up", "typo", exit=USAGE).stderr


def big(owner, extra):
    owner.profile("little", spare=small("llama.cpp"))
    owner.profile("big", f"fallback: little\nworkloads: {extra}")
    owner.run("up", "big")


def test_it_spares_a_healthy_model(sparks):
    owner = sparks(4)
    big(owner, {"one": small("vllm", nodes=["spark-a"]), "two": small("vllm", nodes=["spark-c", "spark-d"])})
    one = owner["spark-a"].running()
    owner["spark-d"].power_off()
    fallen_back(owner)
    assert owner["spark-a"].running() == one


def test_a_second_loss_does_not_move_it(sparks):
    owner = sparks(4)
    big(owner, {"one": small("vllm", nodes=["spark-c"]), "two": small("vllm", nodes=["spark-d"])})
    owner["spark-d"].power_off()
    fallen_back(owner)
    owner["spark-c"].power_off()
    owner.wait(600)
    assert sum(owner.starts()) <= 4


def test_it_avoids_a_jobs_node(sparks):
    owner = sparks(4)
    big(owner, {"llm": small("vllm", nodes=["spark-c", "spark-d"])})
    owner.profile("batch", "job: {nodes: [spark-a]}")
    owner.run("run", "batch", "--no-wait", "--", "render")
    owner.wait_for(owner["spark-a"].running)
    owner["spark-d"].power_off()
    owner.wait(200)
    assert any(spark.running("spare") for spark in owner.sparks)


def test_it_serves_when_a_lease_cannot_go_back(serving):
    owner = serving
    owner.profile("clips", "extends: video\nworkloads: {ltx: {nodes: [spark-a]}}")
    owner.run("up", "clips", "--for", "2m")
    owner["spark-b"].power_off()
    owner.wait(900)
    assert owner["spark-a"].workloads() == ["spare"]


def test_it_goes_on_while_a_job_has_the_real_nodes(serving):
    owner = serving
    owner.profile("batch", "job: {nodes: [spark-b]}")
    owner["spark-b"].program_seconds = 5000
    owner["spark-b"].power_off()
    fallen_back(owner)
    owner["spark-b"].power_on()
    owner.wait(25)
    owner.run("run", "batch", "--no-wait", "--", "render")
    owner.wait(300)
    assert owner["spark-a"].workloads() == ["spare"]


def test_a_fallback_does_not_end_a_lease_that_begins_at_the_same_moment(owner):
    a, b = owner.sparks
    owner.profile("little", spare=small("llama.cpp"))
    owner.profile("before", other={"engine": "ollama", "port": 11500, "nodes": ["spark-b"]})
    workloads = {
        "llm": small("vllm", recovery={"limit": 0}),
        "embed": {"engine": "ollama", "nodes": ["spark-b"]},
    }
    owner.profile("big", f"fallback: little\nworkloads: {workloads}")
    owner.run("up", "before")
    b.holds_load = True
    call = owner.begin("up", profile="big", **{"for": 86400})
    owner.hears("ready", 2)
    a.kill()
    owner.hears("failed")
    b.holds_load = False
    owner.finish(call, None)
    status = fallen_back(owner)
    assert (status["profile"], status["lease"]["back_to"]) == ("big", "before")

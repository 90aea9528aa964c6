"""`sparkctl run`."""

import pytest

from tests.control.owner import FAILED, REVERTED, USAGE

ITEMS = ["one", "two", "three", "four", "five"]


@pytest.fixture
def items(tmp_path):
    (tmp_path / "items").write_text("\n".join(ITEMS))
    return tmp_path / "items"


def given(spark):
    return [program.spec.argv[-1] for program in spark.history if program.labels.item]


def test_a_free_node_takes_the_next_item_and_the_model_comes_back_afterwards(owner):
    a, b = owner.sparks
    owner.run("up", "qwen-tp2")
    b.program_seconds = 100
    job = owner.begin("run", profile="ltx-batch", command=["render", "${item}"], lines=ITEMS)
    slow = owner.wait_for(lambda: a.running("job"))[0]
    owner.wait_for(lambda: owner.status()["job"]["done"] == 4)
    assert (len(given(a)), sorted(given(a) + given(b))) == (1, sorted(ITEMS))
    slow.say("it went wrong")
    slow.exit(1)

    report = owner.finish(job, REVERTED)["job"]
    assert (report["done"], [(one["item"], one["node"]) for one in report["failures"]]) == (
        4,
        [(*given(a), "spark-a")],
    )
    assert not any(program.beside for spark in owner.sparks for program in spark.history)
    assert (job["profile"], job["state"]) == ("qwen-tp2", "ready")
    (log,) = owner.json("logs", "job")["logs"]
    assert (log["failure"], log["lines"]) == (
        f"item {slow.labels.item} exited with code 1",
        ["it went wrong"],
    )


def test_a_job_outlives_the_daemon_is_guarded_and_can_be_cancelled(owner, items):
    owner.profile("plain", "job: {nodes: 1}")
    spark = owner["spark-a"]
    owner.run("run", "plain", "--no-wait", "--each", items, "--", "render", "${item}")
    (first,) = owner.wait_for(spark.running)
    owner.kill_daemon()
    owner.wait(1)
    first.exit(0)
    owner.wait_for(lambda: (owner.status()["job"] or {}).get("done") == 1 and spark.running())

    spark.guard_stops("job")
    assert "item 2 was stopped by the memory guard" in owner.hears("failed")["message"]
    owner.wait_for(spark.running)
    assert owner.json("cancel")["state"] == "stopped"
    assert (given(spark), owner.nothing_runs()) == (ITEMS[:3], True)


def test_a_node_that_is_lost_costs_one_item_and_leaves_the_rest_to_the_other(owner):
    a, b = owner.sparks
    owner.profile("plain", "job: {nodes: all}")
    a.program_seconds = 200
    job = owner.begin("run", profile="plain", command=["render", "${item}"], lines=ITEMS)
    owner.wait_for(b.running)
    b.unplug()
    report = owner.finish(job, FAILED)["job"]
    assert (report["done"], [one["node"] for one in report["failures"]]) == (4, ["spark-b"])
    b.plug_in()
    owner.wait_for(owner.nothing_runs)


def test_a_job_is_checked_before_it_runs(owner, items):
    assert (
        "either '${item}'"
        in owner.run("run", "ltx-batch", "--each", items, "--", "render", "", exit=USAGE).stderr
    )
    assert "32.0 GiB for job" in owner.findings("ltx-batch", check="memory")["spark-b"]["message"]
    assert owner.orders() == []

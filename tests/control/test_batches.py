"""A batch that runs overnight: its limits, its retries, its files, its record and its one message."""

import pytest

from tests.control.owner import FAILED, REFUSED, REVERTED, USAGE
from tests.control.test_notify import INBOX, inbox  # noqa: F401
from tests.support.profiles import small

RENDER = ["render", "${item}"]


@pytest.fixture
def owner(sparks):
    owner = sparks(2)
    owner.profile("llm", llm=small("vllm", nodes=2))
    owner.profile("night", "job: {nodes: all, exclusive: true}")
    owner.profile("alone", "job: {nodes: 1}")
    return owner


def begin(owner, lines, profile="night", **limits):
    return owner.begin("run", profile=profile, command=RENDER, lines=[str(line) for line in lines], **limits)


def behave(spark, rule):
    """`rule(text)` gives an item's seconds and exit code, or None for one that hangs."""
    spark.item_rule = rule


def given(spark):
    return [program.env["SPARKCTL_ITEM"] for program in spark.history if program.labels.item]


def items(owner, job):
    return owner.json("jobs", "show", job)["items"]


def listed(owner):
    return [(one["state"], one["done"], one["failed"], one["left"]) for one in owner.json("jobs")["jobs"]]


def test_the_model_serves_again_by_the_deadline_though_an_item_hangs_and_the_daemon_dies(owner, inbox):  # noqa: F811
    a, b = owner.sparks
    owner.configure(notify=[INBOX])
    a.load_seconds = b.load_seconds = 100
    owner.run("up", "llm")
    behave(a, lambda _: None)
    behave(b, lambda _: (70, 0))
    deadline = owner.now + 400
    begin(owner, range(1, 10), seconds=400)
    owner.wait(100)
    owner.crash()
    status = owner.status()["job"]
    assert {(one["item"], one["node"]) for one in status["items"]} <= {
        (given(one)[-1], one.name) for one in (a, b)
    }
    assert f"item {given(a)[0]} on spark-a, for 1m" in owner.run("status", exit=None).stdout

    owner.ask("api:wait", REVERTED)

    assert deadline - 60 < owner.now <= deadline and owner.status()["state"] == "ready"
    assert listed(owner) == [("failed", 3, 1, 5)], "no item begins that could not end"
    owner.wait(5)
    (message,) = inbox.messages
    assert "3 of 9 done, 1 failed, 5 not run; its files stay on spark-b; llm is serving again" in message.body


def test_a_deadline_that_the_models_start_would_miss_is_refused(owner):
    for spark in owner.sparks:
        spark.load_seconds = 100
    owner.run("up", "llm")
    before = owner.ranks()
    assert "going back needs 2m" in owner.run("run", "night", "--for", "90s", "--", "x", exit=REFUSED).stderr
    assert owner.ranks() == before and listed(owner) == []


def test_an_item_that_hangs_is_stopped_and_tried_on_the_other_node(owner, inbox):  # noqa: F811
    a, b = owner.sparks
    owner.configure(notify=[INBOX])
    behave(a, lambda _: None)
    behave(b, lambda _: (5, 0))
    job = owner.finish(begin(owner, "xyz", item_timeout=60, retries=1))["job"]
    (hung,) = (one for one in a.history if one.labels.item)
    assert 60 <= hung.ended - hung.began + 1 < 65 and sorted(given(b)) == ["x", "y", "z"]
    assert sorted((one["node"], one["attempts"]) for one in items(owner, job["id"])) == [
        ("spark-b", 1),
        ("spark-b", 1),
        ("spark-b", 2),
    ]
    owner.wait(5)
    assert [(one.title, one.level) for one in inbox.messages] == [("sparkctl: a job is done", "success")]


def test_with_one_node_a_retry_runs_there_and_no_more_often_than_was_asked(owner):
    behave(spark := owner["spark-a"], lambda text: (1, int(text == "bad")))
    job = owner.finish(begin(owner, ["bad", "good"], "alone", retries=2), FAILED)["job"]
    assert given(spark) == ["bad", "bad", "bad", "good"]
    assert [one["result"] for one in items(owner, job["id"])] == ["exited with code 1", "done"]


@pytest.mark.parametrize("sick", [1, 2])
def test_sick_nodes_give_their_items_back_and_take_no_more(sparks, tmp_path, sick):
    owner = sparks(3)
    owner.profile("night", "job: {nodes: all}")
    for number, spark in enumerate(owner.sparks):
        behave(spark, lambda _, is_sick=number < sick: (1, 1) if is_sick else (20, 0))
    assert owner.finish(begin(owner, range(12)))["job"]["done"] == 12
    assert all(3 <= len(given(spark)) <= 9 for spark in owner.sparks[:sick])
    assert "takes no more items" in str(owner.events("warning"))


def test_bad_items_in_a_row_cost_a_healthy_node_nothing(owner):
    for spark in owner.sparks:
        behave(spark, lambda text: (1, 1) if text.startswith("bad") else (20, 0))
    lines = [*(f"bad {number}" for number in range(8)), *range(8)]
    job = owner.finish(begin(owner, lines), FAILED)["job"]
    assert (job["done"], job["failed"], job["waiting"]) == (8, 8, 0)
    for spark in owner.sparks:
        assert len(set(given(spark))) == len(given(spark)) and sum(map(str.isdigit, given(spark))) >= 3


def test_a_lost_nodes_item_is_retried_on_the_other(owner):
    a, b = owner.sparks
    behave(a, lambda _: (5, 0))
    job = begin(owner, "xy", retries=1)
    owner.wait_for(b.running)
    b.unplug()
    assert owner.finish(job)["job"]["done"] == 2 and sorted(given(a)) == ["x", "y"]


def test_a_retry_runs_what_is_left_under_the_same_numbers_and_never_what_is_done(owner):
    spark = owner["spark-a"]
    behave(spark, lambda text: None if text == "c" else (1, int(text == "b")))
    begin(owner, "abcd", "alone")
    owner.wait_for(lambda: "c" in given(spark))
    spark.rank().say("first\n\nat work on c")
    assert [(one["item"], one["lines"]) for one in owner.json("logs", "job")["logs"]] == [
        (2, []),
        (3, ["first", "", "at work on c"]),
    ]
    assert "has not ended" in owner.run("jobs", "retry", 1, exit=REFUSED).stderr
    owner.run("cancel")
    assert listed(owner) == [("cancelled", 1, 2, 1)]

    behave(spark, lambda text: (1, int(text == "b")))
    owner.run("jobs", "retry", 1, exit=FAILED)
    behave(spark, lambda _: (1, 0))
    owner.run("jobs", "retry", 1)

    assert "Every item" in owner.run("jobs", "retry", 1).stdout
    assert "".join(given(spark)) == "abc" + "bcd" + "b"
    assert (
        spark.history[-1].env["SPARKCTL_ITEM_NUMBER"],
        len({one.env["SPARKCTL_JOB_ID"] for one in spark.history}),
    ) == ("2", 1)
    assert listed(owner) == [("done", 1, 0, 0), ("failed", 2, 1, 0), ("cancelled", 1, 2, 1)]
    assert [(one["item"], one["failure"]) for one in owner.json("logs", "job")["logs"]] == [(2, None)]
    assert "there is no job 99" in owner.run("jobs", "show", 99, exit=None).stderr


def test_a_queued_job_is_listed_and_its_owner_is_told_if_its_turn_comes_too_late(owner, inbox):  # noqa: F811
    owner.configure(notify=[INBOX])
    behave(owner["spark-a"], lambda _: (100, 0))
    begin(owner, "a", "alone")
    owner.wait(10)
    late = begin(owner, "xyz", "alone", queue=True, until=owner.loop.wall() + 30)
    owner.wait(10)
    assert listed(owner) == [("queued", 0, 0, 3), ("running", 0, 0, 1)]
    owner.finish(late, REFUSED)
    owner.wait(5)
    assert "did not run" in inbox.bodies("a job had failures")[0] and listed(owner)[0][0] == "failed"


def test_files_come_whole_replace_nothing_and_stay_inside_the_folder(owner, tmp_path):
    spark, clips, outside = owner["spark-a"], tmp_path / "clips", tmp_path / "outside"
    home = spark.hardware().login.home
    clips.mkdir()
    outside.mkdir()
    (clips / "clip.mp4").write_text("yesterday's")
    (clips / "link.mp4").symlink_to(outside / "victim")
    (clips / "linked").symlink_to(outside)
    made = {
        "one": {"clip.mp4": b"1" * (2**20 + 1), "link.mp4": b"2", "deep/er.mp4": b"", "../../up.mp4": b"3"},
        "two": {"linked/in.mp4": b"4"},
        "three": {},
    }
    job = begin(owner, made, "alone", fetch="out/**", to=str(clips))
    for files in made.values():
        program = owner.wait_for(spark.running)[0]
        program.files = {f"{home}/out/{name}": data for name, data in files.items()}
        program.exit(0)

    report = owner.finish(job, FAILED)["job"]

    one, two, three = items(owner, report["id"])
    assert {name: (clips / name).read_bytes() for name in one["files"]} == {
        "clip.job1-item1.mp4": made["one"]["clip.mp4"],
        "link.job1-item1.mp4": b"2",
        "deep/er.mp4": b"",
        "up.mp4": b"3",
    }
    assert (clips / "clip.mp4").read_text() == "yesterday's" and not list(outside.iterdir())
    assert not list(clips.glob(".*")) and report["files"] == 4
    assert "its files stay on spark-a" in two["result"] and "made no file" in three["result"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--fetch", "*"], "go together"),
        (["--fetch", "${port}", "--to", "."], "--fetch"),
        (["--fetch", "*", "--to", f"{__file__}/in"], "is not a folder"),
        (["--until", "7"], "cannot read"),
        (["--until", "2020-01-01 07:00"], "has passed"),
        (["--item-timeout", "0s"], "more than 0s"),
    ],
)
def test_options_that_cannot_work_are_refused(owner, words, said):
    assert said in owner.run("run", "night", *words, "--", "render", exit=USAGE).stderr
    assert owner.orders() == []


def test_more_items_than_the_limit_are_refused_by_the_command_and_by_the_daemon(owner, tmp_path):
    (file := tmp_path / "items").write_text("x\n" * 100_001)
    assert "limit of 100,000" in owner.run("run", "night", "--each", file, "--", *RENDER, exit=USAGE).stderr
    assert "limit of 100,000" in owner.finish(begin(owner, "x" * 100_001), USAGE).error

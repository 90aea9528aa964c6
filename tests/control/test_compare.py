"""`compare` as an operation: its rows, what it survives, and where it ends."""

import csv
import io
import itertools

import pytest

from sparkctl.wire.requests import DropCaches
from tests.control.owner import FAILED, REFUSED, REVERTED, USAGE
from tests.control.test_notify import INBOX, inbox  # noqa: F401
from tests.support.openapi import mismatches
from tests.support.profiles import small

SUITE = """
questions:
  product: {ask: "What is 6 times 8?", answer: 48, repeat: 2}
concurrency: [1]
runs: 2
tokens: 16
"""
ONLY = ("--only", "product")
GIB = 2**30


@pytest.fixture(autouse=True)
def builds(owner, chat):
    (owner.home / "suite.yaml").write_text(SUITE)
    owner.profile("prod", qwen=small("flare", nodes=2, memory={"reserve": "28GiB"}))
    owner.profile("fast", llm=small("vllm", env={"SPEED": "100", "WRONG_AT": "medium"}))
    owner.profile("broken", llm=small("vllm", args=["--no-such-flag"]))


def begin(owner, *words):
    return owner.json("compare", *words, *ONLY, "--no-wait")["id"]


def until_measuring(owner, chat, profile):
    owner.wait_for(lambda: owner.status()["profile"] == profile)
    sent = len(chat.bodies)
    while len(chat.bodies) < sent + 3:
        owner.wait(0.1)


def serves(owner, release):
    status = owner.status()
    return (status["state"], status["release"], status["operations"]) == ("ready", release, [])


def test_each_row_is_started_afresh_and_measured_and_a_failed_one_has_its_cause(owner, inbox):  # noqa: F811
    owner.configure(notify=[INBOX])
    owner.profile("missing", llm=small("vllm", model="/models/gone"))
    owner["spark-a"].missing.add("/models/gone")
    owner.run("up", "prod")
    starts, drops = owner.starts(), len(owner["spark-b"].asked(DropCaches))

    ran = owner.run(
        "compare", "prod", "fast", "broken", "missing", *ONLY, "--effort", "medium,xhigh", exit=REVERTED
    )

    result = ran.call.result
    prod, fast, broken, missing = result["rows"]
    assert not mismatches("scoreboard", {"rows": result["rows"]})
    assert [row["release"] for row in result["rows"]] == [1, 2, 3, None]
    assert [row["speeds"][0]["tokens_per_second"] for row in (prod, fast)] == pytest.approx(
        [50, 100], rel=0.1
    )
    assert [(one["effort"], one["verdict"]) for one in fast["checks"]] == [
        ("medium", "fail"),
        ("xhigh", "ok"),
    ]
    assert (
        prod["kv_tokens"] > 0
        and prod["start_seconds"] >= 2
        and prod["lowest_available"] == pytest.approx(28 * GIB, rel=0.1)
    )
    assert "--no-such-flag" in broken["error"] and "models/gone" in missing["error"] and not fast["error"]
    assert result["drift"]["release"] == 1 and result["drift"]["checks"] == []
    assert owner.starts()[1] - starts[1] == len(owner["spark-b"].asked(DropCaches)) - drops == 2
    assert (
        "row 2 of 4: fast (about " in ran.stderr
        and "2 of 4 rows measured" in ran.stderr
        and "0/2" in ran.stdout
    )
    assert serves(owner, 1) and [one["kind"] for one in owner.json("operations")["operations"]] == [
        "compare",
        "up",
    ]
    assert (
        "prod is serving again" in owner.wait_for(lambda: inbox.bodies("compare has left rows unmeasured"))[0]
    )
    assert len(inbox.messages) == 1


def test_it_marks_nothing_and_changes_no_way_back(owner):
    for name, speed in (("prod", "50"), ("fast", "100"), ("third", "70")):
        owner.profile(
            name, f"known_good_after: 1s\nworkloads: {{llm: {small('vllm', env={'SPEED': speed})}}}"
        )
    for count, name in enumerate(["fast", "third"], 1):
        owner.run("up", name)
        owner.hears("known-good", count)
    owner.profile("now", llm=small("flare"))
    owner.run("up", "now", "--for", "5h")
    layers, marks = owner.status()["layers"], owner.marks()

    rows = owner.json("compare", 1, "prod", *ONLY, "--runs", 5)["rows"]

    assert [row["profile"] for row in rows] == ["fast", "prod"] and owner.marks() == marks | {4: None}
    assert owner.status()["layers"][0]["lease"]["back_to"] == layers[0]["lease"]["back_to"] == "third"
    assert owner.json("rollback", "--dry-run")["release"] == 2, "release 1 has run later, but only as a row"


def test_vary_makes_trials_of_which_one_is_noted_and_kept(owner, chat):
    chat.jitter = itertools.cycle([1.0, 1.1, 0.95]).__next__
    owner.run("up", "prod")

    result = owner.json(
        "compare", "prod", "--vary", "memory.reserve=16GiB,28GiB", "--vary", "env.SPEED=50,80", *ONLY
    )

    rows = result["rows"]
    assert rows[1]["set"] == ["memory.reserve=16GiB", "env.SPEED=80"] and len(rows) == 4
    assert rows[0]["kv_tokens"] - rows[2]["kv_tokens"] == pytest.approx(12 * GIB / 2**15, rel=0.01)
    assert [row["speeds"][0]["noise"] for row in rows] == [None, False, True, False]
    assert (
        "trial" in (listed := owner.run("releases").stdout) and "memory.reserve=16GiB env.SPEED=80" in listed
    )
    low, high = owner.json("fit", "prod", "--reserve", "22GiB")["kv_tokens"]
    assert low < owner.json("up", "prod", "--set", "memory.reserve=22GiB")["workloads"][0]["kv_tokens"] < high

    owner.run("releases", "note", 3, '=HYPERLINK("x"); @a|b\nc')
    table = list(csv.DictReader(io.StringIO(owner.run("scoreboard", "--csv").stdout)))
    assert table[1]["NOTES"] == """'=HYPERLINK("x");' @a|b c""" and table[1]["product"] == "2 of 2"
    assert (table[1]["DRIVER"], table[1]["CLOCK MHZ"]) == ("580.178.04", "2411") and len(table) == 5
    assert r"@a\|b c |" in owner.run("scoreboard", "--markdown").stdout
    assert owner.json("scoreboard")["rows"][0] == rows[0]
    assert "Release 3 of prod is a trial." in owner.run("releases", "show", 3).stdout

    assert "nothing to keep" in owner.run("releases", "keep", 1, exit=REFUSED).stderr
    assert "+      reserve: 16GiB" in owner.run("releases", "keep", 3).stdout
    assert owner.json("up", "prod")["workloads"][0]["kv_tokens"] == rows[1]["kv_tokens"]


@pytest.mark.parametrize("after", [0.01, 1, 3, 9, 14])
def test_it_outlives_the_daemon_at_any_moment_and_measures_each_row_once(owner, after):
    owner.run("up", "prod")
    number = begin(owner, "fast", "prod", "--set", "env.A=b")
    owner.profile("fast", "an edit: [in the night")
    owner.wait(after)

    owner.crash()

    result = owner.json("wait", number)
    assert [(row["profile"], row["error"]) for row in result["rows"]] == [("fast", None), ("prod", None)]
    assert serves(owner, 1) and len(owner.json("scoreboard")["rows"]) == 3
    assert [spark.workloads() for spark in owner.sparks] == [["qwen"], ["qwen"]]


def test_a_row_that_takes_the_daemon_down_twice_is_given_up(owner, chat):
    owner.run("up", "prod")
    begin(owner, "fast", "prod")
    for _ in range(2):
        until_measuring(owner, chat, "fast")
        owner.crash()

    first, second = owner.json("wait", exit=REVERTED)["rows"]

    assert (
        "the daemon ended during this row 2 times" in first["error"]
        and not second["error"]
        and serves(owner, 1)
    )


def test_a_row_that_the_guard_stops_is_not_mended_and_keeps_what_the_guard_did(owner, chat):
    owner.run("up", "prod")
    begin(owner, "fast", "prod")
    until_measuring(owner, chat, "fast")

    owner["spark-a"].guard_stops("llm")

    stopped, other = owner.json("wait", exit=REVERTED)["rows"]
    assert "llm failed while it was measured" in stopped["error"] and "guard" in stopped["error"]
    assert "the memory guard stopped llm" in stopped["guard"][0] and stopped["lowest_available"] == GIB
    assert not other["error"] and not other["guard"] and not owner.events("recovering") and serves(owner, 1)


def test_the_rows_after_a_frozen_spark_go_on_when_it_is_back(owner, chat):
    owner.run("up", "fast")
    begin(owner, "prod", "prod")
    until_measuring(owner, chat, "prod")

    owner["spark-b"].freeze()
    owner.wait(300)
    owner["spark-b"].reboot()

    first, second = owner.json("wait", exit=REVERTED)["rows"]
    assert "spark-b" in first["error"] and not second["error"] and serves(owner, 1)


def test_a_cancel_keeps_the_finished_rows_and_goes_back(owner, chat):
    owner.run("up", "prod")
    begin(owner, "prod", "fast")
    until_measuring(owner, chat, "fast")
    for words in (("up", "prod"), ("bench",), ("compare", "prod")):
        assert "`compare` is" in owner.run(*words, exit=REFUSED).stderr

    assert [row["profile"] for row in owner.json("cancel")["rows"]] == ["prod"]

    assert serves(owner, 1) and owner.json("operations")["operations"][-2]["outcome"] == "cancelled"


def test_with_nothing_up_before_nothing_is_up_after(owner):
    assert owner.json("compare", "fast", *ONLY)["drift"] is None
    assert (
        "nothing is running, as before" in owner.run("compare", "fast", "broken", *ONLY, exit=FAILED).stderr
    )
    owner.run("up", "prod")
    owner.run("down")
    owner.run("compare", "prod", *ONLY)

    owner.wait(120)
    assert owner.nothing_runs() and owner.status()["state"] == "stopped"


def test_a_way_back_that_fails_is_exit_1(owner, chat):
    owner.run("up", "prod")
    begin(owner, "fast")
    until_measuring(owner, chat, "fast")
    owner["spark-b"].fail_starts("error: unrecognized arguments: --x", 2)

    assert "going back to prod, and that did not work" in owner.run("wait", exit=FAILED).stderr
    assert owner.status()["release"] == 1


def test_a_dry_run_checks_every_row_and_mistakes_are_refused_before_anything_stops(owner):
    owner.run("up", "prod")
    orders = owner.orders()

    plan = owner.json("compare", "prod", "--vary", "memory.reserve=16GiB,500GiB", "--dry-run", exit=REFUSED)

    assert not mismatches("dry_run_compare", plan) and plan["guessed"] and plan["returns_to"] == 1
    assert plan["rows"][0]["error"] is None and "too little" in plan["rows"][1]["error"]
    many = ",".join(map(str, range(33)))
    for words, said in {
        ("prod", "fast", "--vary", f"env.A={many}"): "66 rows",
        ("prod", "fsat"): 'did you mean "fast"',
        ("prod", "--vary", "memory.reserve=16GiB,lots"): '"lots"',
        ("prod", "--vary", "memory.reserve"): "expected KEY=V1,V2",
        ("prod", "--only", "prodcut"): 'did you mean "product"',
        ("prod", "--context", "8,192"): "write 8192",
        ("comfy",): "no model to measure",
        ("9",): "no release 9",
        ("1", "--vary", "port=1,2"): "need a profile",
    }.items():
        assert said in owner.run("compare", *words, exit=USAGE).stderr
    assert owner.orders() == orders

    began = owner.now
    owner.run("compare", "prod", "fast", *ONLY, "--runs", 8)
    took, again = owner.now - began, owner.json("compare", "prod", "fast", *ONLY, "--runs", 8, "--dry-run")
    assert again["seconds"] == pytest.approx(took, rel=0.6)


def test_a_launch_is_warned_of_a_context_that_will_not_fit_and_is_not_refused(owner):
    shape = {"num_hidden_layers": 62, "num_attention_heads": 48, "num_key_value_heads": 8, "head_dim": 128}
    owner["spark-a"].model_shape = shape
    owner.profile("long", llm=small("vllm", args=["--max-model-len", "1M"]))

    assert "context of 1,048,576 tokens will probably not fit" in owner.run("up", "long").stderr
    assert owner.json("fit", "long", exit=FAILED)["kv_bytes_per_token"] == 62 * 8 * 2 * 128 * 2
    assert owner.json("fit", "long", "--context", "128k")["fits"]

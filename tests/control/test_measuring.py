"""`test` and `bench` with a suite, with other work beside them, and across builds."""

import itertools

import pytest

from tests.control.owner import FAILED, REFUSED, USAGE
from tests.support.profiles import small

SHORT = ("--concurrency", 1, "--tokens", 16)
PRODUCT = {"ask": "What is 6 times 8?", "answer": 48}
SUITE = """
questions:
  product: {ask: "What is 6 times 8?", answer: 48, repeat: 2}
efforts: [medium, xhigh]
prompts: [Write some Astro.]
concurrency: [1, 2]
context: [0, 8k]
runs: 1
tokens: 16
"""
COMFY = {"engine": "comfyui", "build": {"binary": "~/ComfyUI/.venv/bin/python"}, "cwd": "~/ComfyUI"}
pytestmark = pytest.mark.usefixtures("chat")


def test_the_suite_is_asked_at_each_effort_and_leaves_a_workloads_expectations_alone(owner):
    (owner.home / "suite.yaml").write_text(SUITE)
    expect = {"questions": {"own": PRODUCT}, "tests": ["own"]}
    owner.profile("it", llm=small("vllm", env={"WRONG_AT": "medium"}, expect=expect))
    owner.run("up", "it")

    def scores(*words):
        checks = owner.json("test", "--only", "own", "--only", "product", *words, exit=FAILED)["checks"]
        return [(one["check"], one["effort"], one["right"], one["asked"]) for one in checks]

    assert scores() == [("own", None, 1, 1), ("product", "medium", 0, 2), ("product", "xhigh", 2, 2)]
    assert scores("--effort", "medium") == [("own", "medium", 0, 1), ("product", "medium", 0, 2)]
    assert owner.status()["state"] == "ready", "`expect.tests` is about the workload's own effort"
    (row,) = owner.json("scoreboard")["rows"]
    assert len(row["checks"]) == 4 and row["speeds"] == []

    (owner.home / "suite.yaml").write_text("efforts: [medium]\nquestion: {}\n")
    assert (
        'suite.yaml:2: question: unknown key; did you mean "questions"?'
        in owner.run("test", exit=USAGE).stderr
    )
    assert "suite.yaml:2" in owner.run("profiles", "check", exit=USAGE).stderr


def test_bench_takes_the_suites_prompts_and_contexts_and_compares_only_what_was_measured_alike(owner, chat):
    (owner.home / "suite.yaml").write_text(SUITE)
    owner.profile("one", qwen=small("flare"))
    owner.profile("two", llm=small("vllm", env={"SPEED": "100"}))
    owner.run("up", "one")

    (long,) = (first := owner.json("bench"))["other_contexts"]

    assert chat.bodies[-1]["messages"][0]["content"].endswith("] Write some Astro.")
    assert first["prefill_tokens_per_second"] is None and long["prefills"][0]["prompt_tokens"] in range(
        8000, 8010
    )
    assert long["prefill_tokens_per_second"] == pytest.approx(2000, rel=0.01)
    assert [one["tokens_per_second"] for one in long["levels"]] == pytest.approx([50, 100], rel=0.01)

    owner.run("up", "two")
    renamed = owner.json("bench", "--context", "8k", "--against", 1)
    assert renamed["baseline"]["id"] == long["id"] and renamed["levels"][0][
        "change_percent"
    ] == pytest.approx(100, abs=2)
    assert owner.json("releases", "diff", 1, 2)["benches"][0]["baseline"]["workload"] == "qwen"
    assert "--context 4000" in owner.run("bench", "--context", "4k", "--against", 1, exit=REFUSED).stderr
    (owner.home / "suite.yaml").unlink()
    assert owner.json("bench", *SHORT)["baseline"] is None, "its prompts were others"
    assert [row["profile"] for row in owner.json("scoreboard")["rows"]] == ["one", "two", "two"]

    owner.profile("extra", small=small("vllm", nodes=["spark-b"]))
    owner.run("up", "extra", "--add")
    assert owner.json("bench", "small", *SHORT)["baseline"] is None, "llm is another model, which is up too"


def test_a_render_spoils_a_run_which_is_repeated_and_too_few_clean_ones_give_no_verdict(owner, chat):
    owner.profile("it", llm=small("vllm", memory={"reserve": "30GiB"}), comfy=COMFY)
    owner.run("up", "it")
    comfy, clean = owner["spark-a"].rank("comfy"), owner.json("bench", *SHORT)

    def renders_in(*spoiled):
        def slowed():
            comfy.open_requests = int(chat.bodies[-1]["max_tokens"] == 16 and next(runs) in spoiled)
            return 2 if comfy.open_requests else 1

        runs, chat.jitter = itertools.count(), slowed

    renders_in(0)
    repeated = owner.json("bench", *SHORT, "--no-slower-than", 5)
    assert [run["spoiled"] for run in repeated["runs"]] == ["comfy was at work beside it"] * 2 + [None] * 3

    renders_in(*range(1, 9))
    undecided = owner.json("bench", *SHORT, "--no-slower-than", 5, exit=FAILED)
    assert (
        undecided["spoiled"]
        and not undecided["too_slow"]
        and undecided["levels"][0]["tokens_per_second"] is None
    )

    chat.jitter, began = lambda: 1, owner.now
    owner.loop.call_later(20, setattr, comfy, "open_requests", 0)
    patient = owner.json("bench", *SHORT, "--exclusive")
    assert len(patient["runs"]) == 3 and owner.now - began > 20
    assert patient["baseline"]["id"] == repeated["id"] != clean["id"]


def test_a_bench_of_the_same_workload_is_the_baseline_before_a_later_one_of_another(owner):
    for profile, name, speed in (("old", "qwen", "50"), ("tiny", "other", "200"), ("new", "qwen", "51")):
        owner.profile(profile, **{name: small("vllm", env={"SPEED": speed})})
    for release, profile in enumerate(("old", "tiny"), 1):
        owner.run("up", profile)
        owner.run("releases", "mark", release, "good")
        owner.run("bench", *SHORT)
    owner.run("up", "new")

    assert owner.json("bench", *SHORT, "--no-slower-than", 10)["ok"]

"""`test` and `bench` against the real llama.cpp, with a model too small to pass everything."""

import json

from tests.lab.test_real_engine import GPT2

CAPITAL = {"ask": "Name the capital of France.", "answer": "Paris", "max_tokens": 24}
QUESTIONS = {"capital": CAPITAL, "wrong": CAPITAL | {"answer": "Ulaanbaatar"}}
ARGS = ["-c", "1024", "-t", "1", "--temp", "0"]
# Each of the bench's prompts has a random tag, after which this model may stop at any token.
ENDLESS = [*ARGS, "--ignore-eos"]
BRIEF = ("--runs", 1, "--tokens", 8)


def test_it_is_checked_and_measured_and_an_outside_request_is_seen(owner):
    (owner.home / "model.key").write_text("sesame\n")
    model = GPT2 | {"api_key_file": "../model.key", "expect": {"questions": QUESTIONS}, "vision": True}
    owner.profile("checked", gpt2=model | {"args": ARGS})
    owner.profile("slots", gpt2=model | {"args": ENDLESS})
    owner.profile("one", gpt2=model | {"args": [*ENDLESS, "-np", "1"], "host": "127.0.0.1"})
    owner.run("up", "checked")

    found = owner.json("test", "--skip", "batching", "--skip", "tools", exit=1)["checks"]

    failed = {check["check"]: check["message"] for check in found if check["level"] != "ok"}
    assert len(found) == 7 and list(failed) == ["vision", "wrong"], failed
    assert "image input is not supported" in failed["vision"] and "Paris" in failed["wrong"]

    endpoint = owner.json("up", "slots")["workloads"][0]["endpoint"]
    clean = owner.json("bench", "--concurrency", "1,5", *BRIEF)

    assert clean["watched"] and [run["tokens"] for run in clean["runs"]] == [8, 40]

    bench = owner.start("bench", "--concurrency", 1, "--runs", 3, "--tokens", 16, "--json")
    assert "Measuring" in bench.stderr.readline() and "at once" in bench.stderr.readline()
    owner.chat_at(endpoint, "sesame", max_tokens=4)
    repeated = json.loads(owner.finish(bench).stdout)["runs"]
    assert len(repeated) > 3 and sum(not run["spoiled"] for run in repeated) == 3

    # Only the node itself can reach this one, so the requests go through its SSH connection.
    owner.run("up", "one")
    assert owner.json("bench", "--concurrency", 1, *BRIEF)["baseline"]["id"] == clean["id"]


def test_compare_measures_each_context_size_and_goes_back(owner):
    args = ["-c", "${vars.context}", "-np", "1", "-t", "1", "--temp", "0", "--ignore-eos"]
    owner.profile(
        "sized", json.dumps({"vars": {"context": 512}, "workloads": {"gpt2": GPT2 | {"args": args}}})
    )
    before = owner.json("up", "sized")["release"]
    options = ("--concurrency", 1, "--context", 200, "--only", "streaming", *BRIEF)

    rows = owner.json("compare", "sized", "--vary", "vars.context=768,1024,many", *options, exit=4)["rows"]

    print(owner.run("scoreboard").stdout, owner.run("fit", "sized").stdout)
    assert [row["kv_tokens"] for row in rows] == [768, 1024, None] and "rejected an argument" in rows[2][
        "error"
    ]
    for row in rows[:2]:
        assert row["speeds"][0]["tokens_per_second"] > 0 and row["prefill"][0]["tokens_per_second"] > 0
        assert row["checks"][0]["verdict"] == "ok"
    assert owner.until("ready")["release"] == before
    # GPT-2 keeps a key and a value of 768 half floats in each of 12 layers.
    assert owner.json("fit", "sized")["kv_bytes_per_token"] == 2 * 768 * 2 * 12

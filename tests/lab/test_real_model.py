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
    assert json.loads(owner.finish(bench, exit=1).stdout)["spoiled"]

    # Only the node itself can reach this one, so the requests go through its SSH connection.
    owner.run("up", "one")
    assert owner.json("bench", "--concurrency", 1, *BRIEF)["baseline"]["id"] == clean["id"]

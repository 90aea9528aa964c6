"""`test`, `expect.tests` and `bench`, against builds that are sound and builds that are not.

No verdict here rests on a measured speed. tests/unit/test_batching.py has the check that does.
"""

import contextlib
import re
import signal

from sparkctl.home import Home
from sparkctl.store.result_records import Bench, BenchRun
from sparkctl.store.store import Store
from tests.support.gateway import CHAT, free_address, send
from tests.support.profiles import small
from tests.support.waiting import wait_until

PRODUCT = {"ask": "What is 6 times 8?", "answer": 48, "repeat": 8, "pass": 7}
ESSAY = "Write a long essay."
ONE_RUN = ("--concurrency", 1, "--runs", 1)


def build(traits="", engine="flare", **settings):
    return small(engine, env={"SIMULATED_BUILD": traits}, **settings)


def write(owner, name, **workloads):
    owner.profile(name, **workloads)
    with (owner.home / f"profiles/{name}.yaml").open("a") as file:
        file.write("known_good_after: 0s\n")


def checks(owner, *words, exit):
    return {check["check"]: check for check in owner.json("test", *words, exit=exit)["checks"]}


def misses(found):
    return {name: check["message"] for name, check in found.items() if check["level"] != "ok"}


def test_each_flaw_fails_its_own_check_and_an_expected_one_keeps_a_release_from_known_good(owner, golden):
    (owner.home / "model.key").write_text("sesame\n")
    expect = {"questions": {"product": PRODUCT}}
    sound = build(
        "thinks tokens-per-chunk=3 efforts=low,medium,xhigh wrong-every=8",
        api={"effort": {"default": "high", "map": {"high": "xhigh"}}},
        api_key_file="../model.key",
        vision=True,
        expect=expect,
    )
    flaws = "wrong-name ignores-tools ignores-schema efforts=low,medium blind wrong-every=4"
    flawed = build(flaws, "vllm", nodes=["spark-b"], vision=True, expect=expect)
    owner.profile("it", sound=sound, flawed=flawed)
    refusals = [owner.run("test", exit=1).stderr]
    owner.run("up", "it")

    passed = checks(owner, exit=None)
    failed = misses(checks(owner, "flawed", "--skip", "batching", exit=1))

    assert " ".join(passed) == "names streaming tools json_schema effort vision batching product"
    assert "requests ran at once" in passed.pop("batching")["message"] and misses(passed) == {}
    assert list(failed) == ["names", "tools", "json_schema", "effort", "vision", "product"]
    assert owner.until("ready") and not owner.events("degraded"), "none of them is expected"
    assert list(checks(owner, "flawed", "--only", "streaming", exit=0)) == ["streaming"]
    refusals += [
        owner.run(*words, exit=2).stderr for words in (("test", "--skip", "tool"), ("bench", "sond"))
    ]
    golden(
        "test-and-bench",
        *refusals,
        "\n".join(f"{name}: {check['message']}" for name, check in passed.items()),
        # Where a quoted answer is cut depends on the length of the test's folder.
        re.sub(r'answer from [^"]*', "answer", "\n".join(f"{name}: {text}" for name, text in failed.items())),
    )

    a_missed_expectation_is_degraded_and_stops_nothing(owner)
    expected_tests_give_way_to_everything(owner)


def a_missed_expectation_is_degraded_and_stops_nothing(owner):
    write(owner, "it", llm=build("ignores-schema", expect={"tests": ["tools", "json_schema"]}))
    owner.run("up", "it")
    pids = owner.pids()

    [reason] = owner.until("degraded")["workloads"][0]["reasons"]

    assert "it missed json_schema of `expect.tests`: the schema was ignored" in reason
    assert "stays degraded until it passes that test" in owner.run("status", exit=1).stdout
    assert owner.pids() == pids and "simulated answer" in owner.chat()
    owner.kill_daemon()
    assert owner.json("restart")["state"] == "degraded"
    assert len(owner.events("testing")) == 1

    pids = owner.pids()
    write(owner, "it", llm=build("ignores-schema", expect={"tests": ["tools"]}))
    assert owner.json("up", "it")["state"] == "ready" and owner.pids() == pids
    owner.hears("known-good")


def expected_tests_give_way_to_everything(owner):
    expect = {"tests": ["essay"], "questions": {"essay": {"ask": ESSAY, "answer": "none"}}}
    write(owner, "it", llm=build("speed=5", expect=expect))
    owner.run("up", "it")

    def is_asked(times):
        owner.hears("testing", "essay", count=times)
        wait_until(lambda: owner.metric("flare_active_requests") == 1, "the question")

    is_asked(1)
    status = owner.until("ready")
    assert not status["known_good"] and "yet to pass" in str(status["notes"])
    bench = owner.start("bench")
    assert "Measuring llm" in bench.stderr.readline()
    assert "while `bench` is running" in owner.run("test", exit=3).stderr
    bench.send_signal(signal.SIGINT)
    owner.finish(bench, exit=130)
    is_asked(2)

    earlier_misses = owner.events("degraded")
    owner["spark-a"].inject("kill-rank")

    is_asked(3)
    assert owner.events("degraded") == earlier_misses, "a rank that dies is no miss"
    by_hand = owner.start("test", "--only", "essay")
    assert "Testing llm" in by_hand.stderr.readline()
    owner.run("down")
    assert "llm was stopped during the run" in owner.finish(by_hand, exit=1).stderr
    marks = {release["id"]: release["mark"] for release in owner.json("releases")["releases"]}
    assert marks == {1: None, 2: None, 3: "good", 4: None}


def store_bench(owner, tokens, seconds):
    """Stores a bench of release 1 with a made-up speed, and returns its id."""
    results = Store(Home.find(str(owner.home)).database).results
    return results.add_bench(Bench(1, "llm", 0, tokens, (BenchRun(1, tokens, seconds, seconds),), ())).id


def test_bench_counts_from_usage_is_judged_by_the_last_known_good_and_is_spoiled_by_clients(sparks):
    owner, address = sparks(1), free_address()
    spark = owner["spark-a"]
    (owner.home / "gateway.key").write_text("mine: of-the-owner\nvps-jobs: of-the-jobs\n")
    owner.configure(gateway={"listen": address, "aliases": ["default"], "api_key_file": "./gateway.key"})
    api = {"aliases": ["old"], "effort": {"map": {"high": "xhigh"}}, "drop_strict": True}
    flawed = "tokens-per-chunk=4 wrong-name efforts=low,medium,xhigh"
    write(owner, "it", llm=build(flawed, api=api, host="localhost", expect={"tests": ["names", "tools"]}))
    owner.run("up", "it")
    owner.hears("known-good")

    passed = checks(owner, "--skip", "batching", exit=0)
    assert passed["names"]["message"] == "answers as old, default"
    assert "a strict tool" in passed["tools"]["message"]
    assert list(misses(checks(owner, "--direct", "--skip", "batching", exit=1))) == ["names"]
    assert owner.until("ready") and not owner.events("degraded"), "no client meets that flaw"

    short = ("bench", "--concurrency", "1,4", "--runs", 2, "--tokens", 24)
    assert "run `sparkctl bench` without" in owner.run(*short, "--no-slower-than", 50, exit=3).stderr
    first = owner.json(*short)
    assert [(run["concurrency"], run["tokens"]) for run in first["runs"]] == [(1, 24)] * 2 + [(4, 96)] * 2
    assert first["nodes"] == [{"node": "spark-a", "driver": "580.178.04", "clock_mhz": 2411}]
    assert first["watched"] and first["baseline"] is None
    assert all(level["spread_percent"] is not None for level in first["levels"])

    unbeatable, crawling = store_bench(owner, 8, seconds=1e-6), store_bench(owner, 12, seconds=3600)
    spark.inject("driver", version="615.71.09")
    spark.inject("stuck-clock", mhz=1200)
    for _ in range(2):  # the slow one has not become the baseline
        slow = owner.json("bench", *ONE_RUN, "--tokens", 8, "--no-slower-than", "30%", exit=1)
        assert slow["too_slow"] and slow["baseline"]["id"] == unbeatable and slow["baseline"]["known_good"]
    assert slow["nodes"] == [{"node": "spark-a", "driver": "615.71.09", "clock_mhz": 1200}]
    spark.fix("stuck-clock")

    # So slow that the long answers below outlast a bench with all its repeats.
    owner.profile("it", llm=build("speed=25"))
    owner.run("up", "it")
    assert owner.json("bench", *ONE_RUN, "--tokens", 12, "--no-slower-than", 5)["baseline"]["id"] == crawling
    diff = owner.run("releases", "diff", 1, 2).stdout
    assert "llm: release 2 of it (not known-good)" in diff and "before: release 1 of it (known-good)" in diff
    assert "580.178.04" in diff and len(owner.json("releases", "show", 1)["benches"]) == 5

    # Two requests that last longer than any test, so that every run has them beside it.
    endless = {"model": "default", "messages": [{"role": "user", "content": ESSAY}], "max_tokens": 10**5}
    key = {"Authorization": "Bearer of-the-jobs"}
    with contextlib.ExitStack() as clients:
        for _ in range(2):
            clients.callback(send(f"http://{address}", CHAT, endless, key).close)
        wait_until(lambda: owner.metric("flare_active_requests") == 2, "both requests")
        spoiled = owner.json("bench", *ONE_RUN, "--tokens", 9, exit=1)
    assert spoiled["levels"][0]["tokens_per_second"] is None and spoiled["baseline"] is None
    reason = (
        "the engine had [23] requests open, and bench sent 1; requests through the gateway: 2 from vps-jobs"
    )
    assert re.fullmatch(reason, spoiled["runs"][0]["spoiled"])

"""`test`, `expect.tests` and `bench`, against builds that are sound and builds that are not."""

import json
import signal

from tests.support.gateway import free_address
from tests.support.owner import http
from tests.support.profiles import small
from tests.support.waiting import wait_until

PRODUCT = {"ask": "What is 6 times 8?", "answer": 48, "repeat": 8, "pass": 7}
SHORT = ("--concurrency", "1,4", "--runs", 2, "--tokens", 24)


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


def test_a_sound_build_passes_every_check_and_each_flaw_fails_its_own(sparks):
    owner = sparks(2)
    (owner.home / "model.key").write_text("sesame\n")
    shared = {"vision": True, "expect": {"questions": {"product": PRODUCT}}}
    sound = build(
        "thinks speed=200 tokens-per-chunk=3 efforts=low,medium,xhigh wrong-every=8",
        api={"effort": {"default": "high", "map": {"high": "xhigh"}}},
        api_key_file="../model.key",
        **shared,
    )
    flaws = "wrong-name ignores-tools ignores-schema efforts=low,medium blind no-batching wrong-every=4"
    owner.profile("two", sound=sound, flawed=build(flaws, "vllm", nodes=["spark-b"], **shared))
    assert "no model is up" in owner.run("test", exit=1).stderr
    owner.run("up", "two")

    passed = checks(owner, exit=0)

    assert list(passed) == [
        "names",
        "streaming",
        "tools",
        "json_schema",
        "effort",
        "vision",
        "batching",
        "product",
    ]
    assert passed["streaming"]["message"] == "48 tokens in 16 chunks, with usage"
    assert passed["product"]["message"].startswith("7 of 8 right (7 needed)")

    failed = misses(checks(owner, "flawed", exit=1))

    expected = {
        "names": 'was answered as "another-model"',
        "tools": "no tool was called",
        "json_schema": "the schema was ignored",
        "effort": "high: /v1/chat/completions answered 400: Unexpected reasoning effort high",
        "vision": "shown a green square",
        "batching": "1 of 4 requests ran at once",
        "product": '6 of 8 right (7 needed), in 5 tokens on average; instead of "48": "49" (2 times)',
    }
    assert list(failed) == list(expected)
    assert all(text in failed[name] for name, text in expected.items()), failed
    assert owner.status()["state"] == "ready", "none of them is expected"
    assert list(checks(owner, "flawed", "--only", "streaming", exit=0)) == ["streaming"]
    assert 'did you mean "tools"?' in owner.run("test", "--skip", "tool", exit=2).stderr
    assert 'did you mean "sound"?' in owner.run("bench", "sond", exit=2).stderr


def test_a_build_that_only_takes_turns_or_gives_no_usage_is_found_out(owner):
    # Slow enough that what a request costs on a busy machine is small beside its tokens.
    owner.profile("two", turns=build("takes-turns speed=100"), mute=build("no-usage", nodes=["spark-b"]))
    owner.run("up", "two")

    assert "ran at once, at " in misses(checks(owner, "turns", "--only", "batching", exit=1))["batching"]
    assert "no `usage`" in misses(checks(owner, "mute", "--only", "streaming", exit=1))["streaming"]
    assert "its chunks are no count of its tokens" in owner.run("bench", "mute", *SHORT, exit=1).stderr


def test_a_missed_expectation_is_degraded_and_never_known_good_and_stops_nothing(sparks):
    owner = sparks(1)
    write(owner, "it", llm=build("ignores-schema", expect={"tests": ["tools", "json_schema"]}))
    owner.run("up", "it")
    pids = owner.pids()

    [reason] = owner.until("degraded")["workloads"][0]["reasons"]

    assert "it missed json_schema of `expect.tests`: the schema was ignored" in reason
    assert "a restart clears no miss" in owner.run("status", exit=1).stdout
    owner.stays(lambda status: status["state"] == "degraded" and not status["known_good"], looks=2)
    assert owner.pids() == pids and "simulated answer" in owner.chat()
    owner.kill_daemon()
    assert owner.json("restart")["state"] == "degraded"
    assert len(owner.events("testing")) == 1 and not owner.events("known-good")

    pids = owner.pids()
    write(owner, "it", llm=build("ignores-schema", expect={"tests": ["tools"]}))
    assert owner.json("up", "it")["state"] == "ready" and owner.pids() == pids
    assert "release 2" in owner.hears("known-good")


def test_expected_tests_hold_known_good_back_and_give_way_to_everything(sparks):
    owner = sparks(1)
    essay = {"ask": "Write a long essay.", "answer": "none"}
    write(owner, "it", llm=build("speed=5", expect={"tests": ["essay"], "questions": {"essay": essay}}))
    owner.run("up", "it")

    def is_asked():
        return wait_until(lambda: owner.metric("flare_active_requests") == 1, "the question")

    is_asked()
    status = owner.status()
    assert status["state"] == "ready" and not status["known_good"] and "yet to pass" in str(status["notes"])
    bench = owner.start("bench")
    assert "Measuring llm" in bench.stderr.readline()
    assert "while `bench` is running" in owner.run("test", exit=3).stderr
    bench.send_signal(signal.SIGINT)
    owner.finish(bench, exit=130)
    owner.hears("testing", count=2)
    is_asked()

    owner["spark-a"].inject("kill-rank")

    owner.hears("testing", count=3)
    is_asked()
    assert owner.status()["state"] == "ready", "a rank that dies is no miss"
    by_hand = owner.start("test", "--only", "essay")
    assert "Testing llm" in by_hand.stderr.readline()
    owner.run("down")
    assert "llm was stopped meanwhile" in owner.finish(by_hand, exit=1).stderr
    assert not owner.events("known-good")


def test_speed_is_counted_from_usage_stored_and_judged_by_the_last_known_good(sparks):
    owner = sparks(1)
    write(owner, "it", llm=build("tokens-per-chunk=4"))
    owner.run("up", "it")
    owner.hears("known-good")
    assert "run one without" in owner.run("bench", *SHORT, "--no-slower-than", 50, exit=3).stderr

    first = owner.json("bench", *SHORT)

    assert [(run["concurrency"], run["tokens"]) for run in first["runs"]] == [
        (1, 24),
        (1, 24),
        (4, 96),
        (4, 96),
    ]
    assert first["nodes"] == [{"node": "spark-a", "driver": "580.178.04", "clock_mhz": 2411}]
    assert first["watched"] and first["baseline"] is None
    assert all(level["spread_percent"] is not None for level in first["levels"])

    owner["spark-a"].inject("driver", version="615.71.09")
    owner["spark-a"].inject("stuck-clock", mhz=240)
    gated = ("bench", "--concurrency", 1, "--runs", 1, "--tokens", 24, "--no-slower-than")
    for _ in range(2):  # the slow one has not become the baseline
        slow = owner.json(*gated, "30%", exit=1)
        assert slow["too_slow"] and slow["baseline"]["id"] == first["id"] and slow["baseline"]["known_good"]
    assert slow["nodes"] == [{"node": "spark-a", "driver": "615.71.09", "clock_mhz": 240}]

    owner["spark-a"].fix("stuck-clock")
    owner.profile("it", llm=build("speed=4000"))
    owner.run("up", "it")
    assert owner.json(*gated, 90)["baseline"]["id"] == first["id"]
    diff = owner.run("releases", "diff", 1, 2).stdout
    assert "llm: release 2 of it (not known-good)" in diff and "before: release 1 of it (known-good)" in diff
    assert len(owner.json("releases", "show", 1)["benches"]) == 3


def spoil(owner, url, **request):
    """The reason for which a bench is spoiled by one request to `url`."""
    bench = owner.start("bench", "--concurrency", 1, "--runs", 1, "--tokens", 600, "--json")
    assert "Measuring" in bench.stderr.readline() and "at once" in bench.stderr.readline()
    request |= {"model": "default", "messages": [{"role": "user", "content": "Write a long essay."}]}
    http(f"{url}/v1/chat/completions", request, key="of-the-jobs")
    result = json.loads(owner.finish(bench, exit=1).stdout)
    assert result["levels"][0]["tokens_per_second"] is None and result["baseline"] is None
    return result["runs"][0]["spoiled"]


def test_clients_are_met_through_the_gateway_and_an_outside_request_spoils_a_run(sparks):
    owner, address = sparks(1), free_address()
    (owner.home / "gateway.key").write_text("mine: of-the-owner\nvps-jobs: of-the-jobs\n")
    owner.configure(gateway={"listen": address, "aliases": ["default"], "api_key_file": "./gateway.key"})
    api = {"aliases": ["old"], "effort": {"map": {"high": "xhigh"}}, "drop_strict": True}
    flawed = "speed=300 wrong-name efforts=low,medium,xhigh"
    write(owner, "it", llm=build(flawed, api=api, host="localhost", expect={"tests": ["names", "tools"]}))
    endpoint = owner.json("up", "it")["workloads"][0]["endpoint"]
    owner.hears("known-good")

    passed = checks(owner, "--skip", "batching", exit=0)

    assert passed["names"]["message"] == "answers as old, default"
    assert "a strict tool" in passed["tools"]["message"]
    assert list(misses(checks(owner, "--direct", "--skip", "batching", exit=1))) == ["names"]
    assert owner.status()["state"] == "ready", "no client meets that flaw"

    assert spoil(owner, endpoint, max_tokens=600) == "the engine had 2 requests open, and bench sent 1"
    assert spoil(owner, endpoint, max_tokens=1).startswith("the engine ")
    assert spoil(owner, f"http://{address}", max_tokens=1).endswith("through the gateway: 1 from vps-jobs")

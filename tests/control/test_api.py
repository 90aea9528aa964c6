"""The client against the daemon's handlers. Every reply is held to the OpenAPI document."""

import pytest
import yaml

from sparkctl.api.problems import ProblemCode
from sparkctl.api.routes import ROUTES, api_type
from sparkctl.client import ApiError, Client, ErrorCode, Outcome, State
from sparkctl.wire.codec import decode
from sparkctl.wire.requests import Start
from tests.control import wiring
from tests.support.openapi import mismatches
from tests.support.profiles import small


@pytest.fixture
def client(owner):
    def converse(route, body):
        name = route.removeprefix(wiring.API)
        for message in owner.listen(owner.begin(route, **body)):
            if "api_error" not in message:
                assert not mismatches(name, message if ROUTES[name].is_stream else message["result"])
            yield message

    owner.profile("one", llm=small("vllm", nodes=2))
    owner.profile("two", llm=small("flare", nodes=2))
    with wiring.socket_replaced_by(converse):
        yield Client(owner.home)


def test_status_is_typed_and_says_what_is_wrong(owner, client):
    assert client.status().state is State.STOPPED
    owner.run("up", "one")
    owner.run("up", "two", "--for", "1h", "--until-idle", "1h", "--no-wait")
    owner.wait_for(lambda: any(workload.start for workload in client.status().workloads))
    owner.until("ready")
    status = client.status()
    assert (status.state, status.profile, status.lease.back_to) == ("ready", "two", "one")
    assert [rank.node for rank in status.workloads[0].ranks] == ["spark-a", "spark-b"] and not status.problems
    assert client.snapshot().nodes[0].gpu.clock_mhz > 0

    owner["spark-b"].unplug()

    lost = owner.wait_for(lambda: client.status().problems)[0]
    assert (lost.code, lost.nodes) == (ProblemCode.NODE_UNREACHABLE, ("spark-b",)) and "power" in lost.remedy
    assert client.snapshot().problems[0].nodes == lost.nodes


def test_releases_logs_and_hosts(owner, client):
    owner.run("up", "one")
    owner.run("up", "two")
    assert client.call("mark", release=1, verdict="good") == {"id": 1, "profile": "one", "known_good": True}
    assert [(one.id, one.mark, one.current) for one in client.releases().releases] == [
        (2, None, True),
        (1, "good", False),
    ]
    assert client.call("release", release=2)["workloads"][0]["name"] == "llm"
    diff = decode(api_type(ROUTES["diff"].reply), client.call("diff", first=1))
    assert (diff.from_, diff.to) == (1, 2) and diff.changes and diff.measured
    assert [piece.rank for piece in client.logs("llm")] == [0, 1]
    assert next(client.follow_logs(rank=1)).node == "spark-b"
    assert client.call("boots", nodes=["spark-a"]).keys() == {"spark-a"}
    assert not client.about().busy
    with pytest.raises(ApiError, match="no release 9") as raised:
        client.call("diff", first=1, second=9)
    assert (raised.value.code, raised.value.status, raised.value.exit) == (ErrorCode.NOT_FOUND, 404, 2)


def test_each_operation_returns_its_outcome_and_can_be_read_again(owner, client):
    assert client.preflight("one").ok and client.call("dry_run_up", profile="one")["start"] == ["llm"]
    first = client.up("one")
    assert first.wait() is Outcome.SUCCEEDED
    client.call("mark", release=1, verdict="good")
    assert (
        client.up("two", seconds=3600).wait() == "succeeded"
        and client.status().layers[0].lease.seconds == 3600
    )
    assert client.call("dry_run_rollback")["release"] == 1
    for change in (client.back, client.restart, lambda: client.up("two"), client.rollback, client.down):
        assert change().wait() is Outcome.SUCCEEDED
    mistyped = client.up("tow")
    assert mistyped.wait() is Outcome.REFUSED and 'did you mean "two"' in mistyped.details().error
    assert [one.kind for one in client.operations(6)] == ["up", "down", "rollback", "up", "restart", "back"]

    owner.crash()

    again = client.operation(first.id)
    lines = list(again.progress())
    assert again.wait() is Outcome.SUCCEEDED and again.details().result["state"] == "ready"
    assert list(again.progress(after=lines[2].number)) == lines[3:] and any(one.rank == 1 for one in lines)
    assert list(client.stream("wait"))[-1]["outcome"] == "succeeded"
    with pytest.raises(ApiError) as raised:
        client.operation(99).wait()
    assert raised.value.code is ErrorCode.NOT_FOUND


def test_a_second_operation_is_refused_or_queued_and_either_can_be_cancelled(owner, client):
    gate = owner["spark-a"].hold(Start)
    first = client.up("one")
    next(line for line in first.progress() if line.accepted)
    assert client.up("two").wait() is Outcome.REFUSED
    queued = client.up("two", queue=True)
    next(line for line in queued.progress() if line.accepted)
    assert [one.state for one in client.status().operations] == ["running", "queued"]

    first.cancel()
    gate.release()

    assert (first.wait(), queued.wait(), client.status().profile) == ("cancelled", "succeeded", "two")
    with pytest.raises(ApiError) as raised:
        queued.cancel()
    assert raised.value.code is ErrorCode.REFUSED


def test_a_job_that_ends_before_anyone_follows_it_still_shows_its_output(owner, client):
    owner.profile("batch", "job: {nodes: 1}")
    job = client.run("batch", ["echo", "${item}"], lines=["a"])
    [item] = owner.wait_for(lambda: owner["spark-a"].running("job"))
    assert client.status().job.running == 1
    item.say("a")
    item.exit(0)
    owner.wait_for(lambda: job.details().outcome)
    assert [line.lines for line in job.progress() if line.lines] == [("a",)]


def codes(client):
    return {problem.code: problem for problem in client.status().problems}


def test_a_rejected_file_and_a_missing_secret_are_problems_that_never_advise_up(owner, client):
    (key := owner.home / "profiles/api.key").write_text("a secret")
    owner.profile("one", llm=small("vllm", api_key_file="./api.key"))
    client.up("one").wait()
    client.call("mark", release=1, verdict="good")
    owner.profile("one", llm=small("flare", api_key_file="./api.key"))
    assert codes(client)["file_changed"].remedy == "`sparkctl up one` applies the change"
    assert (client.up("one").wait(), client.rollback().wait()) == ("succeeded", "succeeded")

    key.unlink()

    found = codes(client)
    assert found.keys() == {"file_rejected", "secret_missing"} and found["secret_missing"].workload == "llm"
    assert "sparkctl up" not in str(found)


def test_a_fallback_and_an_overdue_lease_are_problems(owner, client):
    owner.profile("small", llm=small("vllm", nodes=["spark-a"]))
    owner.profile("one", yaml.safe_dump({"fallback": "small", "workloads": {"llm": small("vllm", nodes=2)}}))
    client.up("one").wait()
    owner["spark-b"].power_off()
    fallback = owner.wait_for(lambda: codes(client).get("fallback"))
    assert (
        "small serves in place of one" in fallback.messages[0] and client.status().fallback.profile == "small"
    )

    owner["spark-b"].power_on()
    owner.until("ready")
    owner.profile("one", llm=small("vllm", nodes=2))
    client.up("one").wait()
    client.up("small", seconds=60).wait()
    owner["spark-b"].unplug()
    assert "sparkctl back" in owner.wait_for(lambda: codes(client).get("lease_overdue")).remedy


def test_incidents_and_history(owner, client):
    client.up("one").wait()
    owner.wait(120)
    owner["spark-b"].kill()
    owner.hears("recovered")

    [incident] = client.call("incidents")["incidents"]
    assert (
        client.call("incident", incident=incident["id"]) and client.status().incidents[0].id == incident["id"]
    )
    assert client.call("history", node="spark-a") and client.call("gateway_requests")


def test_events_are_followed_from_now_or_from_an_id_and_read_in_pages(client):
    client.pause()
    [first] = client.events()
    following = client.follow_events()
    client.resume()
    client.pause()

    assert [next(following).kind, next(following).kind] == ["resumed", "paused"]
    assert next(client.follow_events(after=0)) == first
    assert [one.kind for one in (*client.events(1, after=first.id), *client.events(1))] == [
        "resumed",
        "paused",
    ]


def test_what_a_later_daemon_adds_does_not_break_this_client():
    problem = {"code": "on_fire", "level": "fail", "messages": ["a"], "since": 1}
    assert decode(api_type("problems.Problem"), problem).code == "on_fire"
    assert ApiError.from_document({"code": "on_fire", "message": "a", "remedy": "b"}).code is ErrorCode.FAILED


def test_a_comparison_its_scoreboard_and_fit(owner, client, chat):
    client.up("one").wait()
    options = {"concurrency": [1], "runs": 1, "tokens": 8, "only_tests": ["streaming"]}

    assert client.call("dry_run_compare", builds=["two"], **options)["ok"]
    assert client.compare("two", **options).wait() is Outcome.SUCCEEDED

    assert client.call("note", release=2, text="quick")["notes"] == ["quick"]
    (row,) = client.scoreboard()
    assert (row.profile, row.notes, row.speeds[0].concurrency) == ("two", ("quick",), 1)
    assert client.call("release", release=2)["rows"][0]["kv_tokens"] == row.kv_tokens
    assert client.call("fit", model="two")["basis"] == "earlier starts"

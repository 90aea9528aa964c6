"""The client against the daemon's handlers. Every reply is held to the OpenAPI document."""

import pytest

from sparkctl.api.problems import ProblemCode
from sparkctl.api.routes import ROUTES, api_type
from sparkctl.client import ApiError, Client, ErrorCode, State
from sparkctl.wire.codec import decode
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

"""The gateway's own process, between real sockets."""

import dataclasses
import gzip
import json
import signal
import socket
import time

import psutil
import pytest

from sparkctl.gateway.apis import Api
from sparkctl.gateway.body import MAX_BODY_BYTES
from sparkctl.gateway.state import running
from sparkctl.gateway.table import HELD, UNAVAILABLE, Route
from sparkctl.units import MIB
from tests.support.gateway import (
    CHAT,
    ClientLoop,
    Recorder,
    call,
    chat,
    connect,
    finish,
    free_address,
    next_event,
    send,
)
from tests.support.waiting import DEADLINE, wait_until

COMING = Route("llm", "llm", state=HELD, reason="sparkctl is restarting qwen")
TOKEN = b'data: {"model":"served"}\n\n'
RENAMED = b'data: {"model":"default"}\n'


def stream(gateway, path=CHAT):
    connection = send(gateway.url, path, {"model": "default", "stream": True})
    return connection, connection.getresponse()


def test_each_api_goes_to_the_model_of_that_name_which_answers_by_it(gateway, servers):
    llm, embedder = servers("org/big"), servers("small")
    gateway.tell(llm.route(aliases=("old-name",)), embedder.route("embed", 2))

    for api in Api:
        reply = call(gateway.url, f"{api.value}?beta=true", {"model": "old-name"}, {"anthropic-version": "1"})
        assert reply.json == {"model": "old-name", "by": "org/big"} and reply.headers["X-Request-Id"] == "r-1"
        path, headers, _ = passed = llm.requests[-1]
        assert (path, headers["anthropic-version"], passed.json) == (
            f"{api.value}?beta=true",
            "1",
            {"model": "org/big"},
        )
    names = ["default", "llm", "org/big", None, "embed", "small"]
    assert [chat(gateway.url, name).json["by"] for name in names] == ["org/big"] * 4 + ["small"] * 2
    assert chat(gateway.url, status=429).status == 429

    cards = call(gateway.url, "/v1/models").json["data"]
    assert [(card["id"], card["max_model_len"]) for card in cards] == [
        (name, 4096) for name in ("default", "old-name", "embed")
    ]
    assert call(gateway.url, "/v1/models/org/big").json["id"] == "org/big"
    unknown = chat(gateway.url, "gpt")
    assert (unknown.status, unknown.message) == (
        404,
        'there is no model "gpt"; choose from: default, old-name, embed',
    )
    assert [call(gateway.url, path).status for path in ("/health", CHAT, "/metrics")] == [200, 405, 404]
    assert chat(gateway.url, ["default"]).status == 400
    call(gateway.url, "/v1%2Fchat/completions?a=%0d%0aB:1", {})
    assert llm.requests[-1].status == f"{CHAT}?a=%0d%0aB:1", "the server gets the path that was routed"


def test_copies_of_a_workload_share_the_load_and_one_that_is_gone_is_passed_over(gateway, servers):
    first, second = servers("first"), servers("second")
    gateway.tell(first.route(), second.route(generation=2))
    busy, _ = stream(gateway)

    assert chat(gateway.url).json["by"] == "second"
    second.close()
    assert chat(gateway.url).json["by"] == "first"
    busy.close()


def test_a_server_gets_the_clients_headers_and_none_that_an_http_client_would_add(gateway, server):
    sent = b"Host: x\r\nAccept-Encoding: br\r\nX-Tag: 1\r\nX-Tag: \xc3\xa9\r\nContent-Length: 15"
    route = server.route()  # by name, since a cookie jar would ignore an address
    gateway.tell(dataclasses.replace(route, target=dataclasses.replace(route.target, host="localhost")))
    for _ in range(2):
        with connect(
            gateway.url, b'POST %s HTTP/1.1\r\n%s\r\n\r\n{"status": 307}' % (CHAT.encode(), sent)
        ) as client:
            assert client.recv(12) == b"HTTP/1.1 307"

    _, request = server.requests
    assert sorted(request.headers.items()) == [
        ("Accept-Encoding", "identity"),
        ("Content-Length", str(len(request.data))),
        ("Content-Type", "application/json"),
        ("Host", f"localhost:{server.server_port}"),
        ("X-Tag", "1"),
        ("X-Tag", "\xc3\xa9"),
    ]


def test_an_answer_that_a_server_compresses_unasked_is_unpacked_and_renamed(gateway, server):
    reply = chat(gateway.url, gzip=True)
    assert reply.json == {"model": "default", "by": "served"} and "Content-Encoding" not in reply.headers


def test_a_client_that_expects_100_continue_is_asked_for_its_body_only_if_it_may_send_it(gateway, server):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n".encode()
    with connect(gateway.url, head % 2) as client:
        assert client.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(b"{}")
        assert client.recv(12) == b"HTTP/1.1 200"
    with connect(gateway.url, head % (MAX_BODY_BYTES + 1)) as client:
        assert client.recv(12) == b"HTTP/1.1 413"
    assert "Expect" not in server.requests[0].headers


@pytest.mark.parametrize("line", [b"A: b\nC: d", b"A: b\rC: d", b"A: \0"])
def test_no_header_can_become_two(gateway, server, line):
    request = b"POST %s HTTP/1.1\r\nHost: x\r\n%s\r\nContent-Length: 2\r\n\r\n{}" % (CHAT.encode(), line)
    with connect(gateway.url, request) as client:
        assert b" 400 " in client.recv(99) and not server.requests


@pytest.mark.parametrize("field", ["stream", "wait"])
def test_a_client_that_leaves_ends_its_request_at_the_server(gateway, server, field):
    connection = send(gateway.url, CHAT, {"model": "default", field: True})
    wait_until(lambda: server.requests, "the request")
    connection.close()

    assert server.left.wait(DEADLINE)
    gateway.until(open=0)


def test_a_started_request_is_never_sent_again_and_its_end_comes_in_the_apis_own_shape(gateway, server):
    reply = chat(gateway.url, hang_up=True)
    assert (reply.status, reply.message) == (502, "llm broke off before it had answered")

    for path, head, kind in [
        (CHAT, b"", "server_error"),
        ("/v1/responses", b"event: error\n", "server_error"),
        ("/v1/messages", b"event: error\n", "api_error"),
    ]:
        _, response = stream(gateway, path)
        server.script.put(b'data: {"half')
        server.script.put(Recorder.BREAK)
        assert json.loads(next_event(response).removeprefix(head + b"data: "))["error"]["type"] == kind
    assert len(server.requests) == 4


def test_a_switch_lets_open_requests_finish_and_holds_new_ones_for_the_next_server(gateway, server, servers):
    _, response = stream(gateway)
    assert gateway.tell(COMING, serving=(1,))["open_at"] == {"llm": 1}
    held, leaving = (send(gateway.url, CHAT, {"model": name}) for name in ("served", "default"))
    gateway.until(open=1, held=2)
    leaving.close()
    server.script.put(TOKEN)
    server.script.put(None)
    assert next_event(response) == RENAMED and next_event(response) == b""
    gateway.until(open=0, held=1)

    gateway.tell((successor := servers("next")).route(generation=2))

    assert finish(held).json == {"model": "served", "by": "next"}
    assert (len(server.requests), len(successor.requests)) == (1, 1)


def test_a_server_that_does_not_listen_yet_is_waited_for_and_one_that_is_stopped_is_not(
    gateway, server, servers
):
    server.close()
    held = send(gateway.url, CHAT, {"model": "default", "wait": True})
    gateway.until(held=1)
    again = servers(port=server.server_port)
    wait_until(lambda: again.requests, "the request")

    gateway.tell(COMING)

    assert finish(held).message == "llm was stopped before it had answered"


def test_when_waiting_is_over_or_pointless_it_says_why_and_when_to_come_back(gateway):
    gateway.tell(COMING, hold=0.2)
    began, reply = time.monotonic(), chat(gateway.url)
    assert time.monotonic() - began >= 0.2 and (reply.status, reply.headers["Retry-After"]) == (503, "15")
    assert reply.message.startswith(
        "default is not available: sparkctl is restarting qwen; the sparkctl daemon is not"
    )

    gateway.tell(dataclasses.replace(COMING, state=UNAVAILABLE, reason="its recoveries are spent"), hold=600)
    assert "its recoveries are spent" in chat(gateway.url).message

    gateway.tell(
        former=("qwen",),
        primary=None,
        reason="video is active until 14:30",
        until=time.time() + 3600,
        hold=600,
    )
    reply = call(gateway.url, "/v1/messages", {"model": "qwen"})
    assert reply.json["type"] == "error" and reply.json["error"]["type"] == "overloaded_error"
    assert "video is active until 14:30" in reply.message and 3500 < int(reply.headers["Retry-After"]) <= 3600


def test_keys_name_their_clients_change_when_saved_and_stay_on_their_own_side(gateway, servers, tmp_path):
    server, ours, theirs = servers(key="engine-key"), tmp_path / "gateway.key", tmp_path / "llm.key"
    ours.write_text("nightly: one\ntwo\n")
    theirs.write_text("engine-key\n")
    gateway.tell(server.route(key_file=str(theirs)), key_file=str(ours))

    for wrong in ({}, {"Authorization": "Bearer on"}, {"Authorization": "one"}, {"x-api-key": "\xe9"}):
        assert chat(gateway.url, headers=wrong).json["error"]["code"] == "invalid_api_key"
    assert call(gateway.url, "/v1/models").status == 401 and not server.requests
    for headers in (
        {"Authorization": "bearer one"},
        {"x-api-key": "two", "User-Agent": "curl/8 (x)"},
        {"x-api-key": "two", "Sparkctl-Client": "chat bot"},
    ):
        assert chat(gateway.url, headers=headers).status == 200
        assert "x-api-key" not in server.requests[-1].headers
    totals = {client["name"]: client["total"] for client in gateway.state()["clients"]}
    assert {"nightly": 1, "127.0.0.1 (curl/8)": 1, "chat bot": 1}.items() <= totals.items()

    ours.write_text("three")
    theirs.write_text("for the next launch")
    assert [chat(gateway.url, headers={"x-api-key": key}).status for key in ("one", "three")] == [401, 200]
    server.key = "another"
    assert (
        "llm refuses the key that the gateway has"
        in chat(gateway.url, headers={"x-api-key": "three"}).message
    )
    ours.write_text("\n")
    assert chat(gateway.url, headers={"x-api-key": ""}).status == 503
    assert "there is no key in" in gateway.state()["problem"]


def test_a_website_can_use_it_through_the_owners_browser_only_with_a_key(gateway, server, tmp_path):
    def from_page(origin, **fields):
        """The statuses of the browser's question and of the request, and whether the page may read them."""
        question = {"Origin": origin, "Access-Control-Request-Headers": "x-api-key"}
        asked = finish(send(gateway.url, headers=question, method="OPTIONS"))
        assert asked.headers["Access-Control-Allow-Headers"] == ("x-api-key" if asked.status == 204 else None)
        sent = chat(gateway.url, headers={"Origin": origin, "x-api-key": "one"}, **fields)
        return [(reply.status, reply.headers["Access-Control-Allow-Origin"]) for reply in (asked, sent)]

    welcome, refused = [(204, "*"), (200, "*")], [(403, None)] * 2
    assert from_page("https://news.example") == from_page("null") == refused and not server.requests
    assert from_page("http://localhost:3000") == from_page("app://obsidian.md") == welcome

    (keys := tmp_path / "gateway.key").write_text("one")
    gateway.tell(server.route(), key_file=str(keys))
    server.script.put(None)
    assert from_page("https://news.example", stream=True) == welcome
    assert "Origin" not in server.requests[-1].headers, "which Ollama would refuse"


def test_a_connection_to_a_server_is_used_again_after_a_whole_answer_and_never_after_a_stream(
    gateway, server
):
    def connections(**fields):
        assert chat(gateway.url, keep=True, **fields).status == 200
        return len(server.peers)

    for count in (1, 2, 3):
        server.script.put(None)
        assert connections(stream=True) == count
    wait_until(lambda: connections() == connections(), "a connection to be used again")


def test_large_and_broken_requests_are_refused_in_bounded_memory_and_never_logged(gateway, server):
    process = psutil.Process(gateway.state()["pid"])
    before = process.memory_info().rss

    with connect(gateway.url, b'{"prompt": "private"}\r\n\r\n') as client:
        assert b" 400 " in client.recv(99)
    assert (
        call(gateway.url, CHAT, (b" " * MIB for _ in range(49))).message == "the body is larger than 48 MiB"
    )
    packed = {"Content-Encoding": "gzip"}
    assert call(gateway.url, CHAT, gzip.compress(bytes(8 * MAX_BODY_BYTES), 1), packed).status == 413
    assert call(gateway.url, CHAT, b'{"prompt": "private"}', packed).status == 400
    assert call(gateway.url, CHAT, b'{"prompt": private}').status == 400
    with open(f"/proc/{process.pid}/status") as status:
        peak = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    assert not any("pydantic" in mapped.path for mapped in process.memory_maps())
    assert peak - before < 3 * MAX_BODY_BYTES and not server.requests

    assert call(gateway.url, CHAT, gzip.compress(b'{"prompt": "private"}'), packed).status == 200
    assert chat(gateway.url, image="x" * 33 * MIB).status == 200 and len(server.requests[-1].data) > 33 * MIB
    assert "private" not in gateway.home.gateway_log.read_text()


def test_a_new_process_takes_over_and_the_old_one_finishes_what_it_has(gateway, server):
    old, (_, response) = gateway.processes[-1], stream(gateway)
    before = gateway.state()["total"]

    with ClientLoop(lambda: chat(gateway.url).json["by"]) as loop:
        new = gateway.start()
        loop.goes_on()

    gateway.until(pid=new.pid, retiring=[old.pid], open_at={"llm": 1})
    server.script.put(TOKEN)
    server.script.put(None)
    assert next_event(response) == RENAMED and next_event(response) == b""
    _.close()
    assert old.wait(DEADLINE) == 0 and gateway.state()["total"] == before + len(loop.answers[0])


def test_it_moves_to_another_address_when_that_is_free_and_ends_after_its_requests(gateway, server):
    connection, response = stream(gateway)
    address = free_address()
    with socket.create_server(("127.0.0.1", int(address.partition(":")[2]))):
        problem = gateway.tell(server.route(), listen=address)["problem"]
    assert problem.startswith(f"the gateway cannot listen on {address}: Address already in use")
    assert chat(gateway.tell(server.route(), listen=address)["url"]).status == 200
    with pytest.raises(ConnectionRefusedError):
        chat(gateway.url)

    gateway.processes[-1].send_signal(signal.SIGTERM)
    gateway.until(url=None)
    server.script.put(TOKEN)
    assert next_event(response) == RENAMED
    response.close()
    connection.close()
    assert gateway.processes[-1].wait(DEADLINE) == 0 and not running(gateway.home)
    gateway.table = dataclasses.replace(gateway.table, listen=gateway.url)
    gateway.start()

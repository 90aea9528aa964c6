"""The record of each request: what it holds, and that it holds no text."""

import json
import time

import pytest

from sparkctl.gateway.answer_notes import note_events
from sparkctl.gateway.state import read_state
from sparkctl.gateway.table import HELD, Route, Rules
from sparkctl.store.history import requests
from sparkctl.store.history.requests import RequestRecord
from tests.support.gateway import CHAT, Recorder, call, chat, finish, next_event, send
from tests.support.waiting import wait_until

PRIVATE = "the-merger-is-on-friday"


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def recorded(gateway, client, count=1):
    def look():
        read_state(gateway.home, {"flush": True})
        database = requests.open_requests(gateway.home)
        found = database.run_here(lambda opened: requests.newest(opened, 0, time.time() + 1, 1000))
        database.close()
        own = [one for one in found if one.client == client]
        return len(own) >= count and own

    return wait_until(look, f"{count} record(s)")


def stream(gateway, client, **fields):
    body = {"model": "default", "stream": True, "messages": [{"role": "user", "content": PRIVATE}], **fields}
    return send(gateway.url, CHAT, body, {"Sparkctl-Client": client})


def test_a_stream_is_recorded_with_what_the_server_got_and_no_text(gateway, servers):
    server = servers()
    gateway.tell(Route("llm", "llm", state=HELD, reason="it starts"))
    connection = stream(gateway, "code", temperature=1.5, top_p=0.9, reasoning_effort="high", stop=[PRIVATE])
    gateway.until(held=1)
    gateway.tell(server.route(rules=Rules(efforts={"high": "xhigh"}, sampling={"temperature": 0.6})))
    server.script.put(event(choices=[{"delta": {"content": PRIVATE}}], usage=None))
    server.script.put(event(choices=[], usage={"prompt_tokens": 12, "completion_tokens": 34}))
    server.script.put(None)
    assert PRIVATE.encode() in finish(connection).data

    (one,) = recorded(gateway, "code")
    assert (one.model, one.workload, one.status, one.error) == ("default", "llm", 200, None)
    assert (one.prompt_tokens, one.completion_tokens) == (12, 34)
    assert (one.effort, one.sampling) == ("xhigh", {"temperature": 0.6, "top_p": 0.9})
    assert 0 < one.held_seconds <= one.first_token_seconds <= one.seconds
    assert not any(
        PRIVATE.encode() in file.read_bytes() for file in gateway.home.gateway.glob("requests.db*")
    )


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        ([Recorder.BREAK], 502, "upstream_lost"),
        ([event(error={"message": "EngineCore encountered an issue"}), None], 502, "upstream_error"),
        ([], 499, None),
    ],
)
def test_a_stream_that_ends_badly_after_its_200_says_so(gateway, server, ending, status, error):
    connection = stream(gateway, client := f"client {error}")
    server.script.put(event(choices=[{"delta": {"content": "a"}}]))
    next_event(response := connection.getresponse())
    for piece in ending:
        server.script.put(piece)
    if ending:
        response.read()
    connection.close()
    (one,) = recorded(gateway, client)
    assert (one.status, one.error, one.completion_tokens) == (status, error, None)


def test_refusals_and_odd_values_are_recorded_and_a_damaged_file_stops_no_request(gateway, server):
    headers = {"Sparkctl-Client": "odd"}
    for file in gateway.home.gateway.glob("requests.db*"):
        file.unlink()
    (gateway.home.gateway / "requests.db").write_text("not a database " * 100)
    assert chat(gateway.url, "no\x1bsuch", headers).status == 404
    assert call(gateway.url, CHAT, b"{", headers).status == 400
    assert (
        chat(gateway.url, "llm", headers, temperature=PRIVATE, seed=True, reasoning_effort=PRIVATE).status
        == 200
    )
    assert call(gateway.url, "/v1/models", None, headers).status == 200
    assert [(one.model, one.error, one.effort, one.sampling) for one in recorded(gateway, "odd", 3)] == [
        ("no?such", "model_not_found", None, {}),
        (None, "invalid_json", None, {}),
        ("llm", None, None, {}),
    ]


@pytest.mark.parametrize(
    ("events", "counts"),
    [
        (
            [
                {"message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 90}}},
                {"usage": {"output_tokens": 8}},
            ],
            (95, 8),
        ),
        (
            [{"type": "response.completed", "response": {"usage": {"input_tokens": 5, "output_tokens": 8}}}],
            (5, 8),
        ),
        ([{"timings": {"cache_n": 90, "prompt_n": 5, "predicted_n": 8}}], (95, 8)),
        ([{"choices": [{"delta": {"content": '"usage": {"prompt_tokens": 5}'}}]}], (None, None)),
        ([{"usage": {"prompt_tokens": "5", "completion_tokens": 10**30}}], (None, None)),
    ],
)
def test_tokens_are_the_servers_own_count_in_each_api(events, counts):
    record = RequestRecord(0, "", "")
    for one in events:
        note_events(record, 0, event(**one))
    assert (record.prompt_tokens, record.completion_tokens) == counts

"""The client, against a socket that gives the answers which a test has written."""

import concurrent.futures
import contextlib
import json
import os
import socket

import pytest

import sparkctl
from sparkctl.cli.client import ask
from sparkctl.cli.options import GlobalOptions
from sparkctl.errors import Refused, SparkctlError
from sparkctl.node import files
from sparkctl.node.waiting import wait_until
from tests.support.waiting import DEADLINE

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
CONFLICT = b"HTTP/1.1 409 Conflict\r\nContent-Length: 0\r\n\r\n"


def chunk(**message):
    line = json.dumps(message).encode() + b"\n"
    return b"%x\r\n%s\r\n" % (len(line), line)


def result(**document):
    return HEAD + chunk(result=document, exit=0)


@pytest.fixture
def cli(tmp_path):
    options = GlobalOptions()
    options.folder = str(tmp_path)
    options.home.make_state()
    options.home.cluster_file.write_text("nodes: [local]")
    return options


@pytest.fixture
def in_thread():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield pool.submit


def listen(cli):
    listener = socket.create_server(os.fspath(cli.home.socket), family=socket.AF_UNIX)
    listener.settimeout(DEADLINE)
    return listener


@contextlib.contextmanager
def next_request(listener, route):
    while True:
        with listener.accept()[0] as connection, connection.makefile("rb") as request:
            if first := request.readline():  # or the client only looked whether anything listens
                assert first.split()[1].decode() == f"/v1/{route}"
                headers = dict(line.split(b": ") for line in iter(request.readline, b"\r\n"))
                request.read(int(headers[b"Content-Length"]))
                yield connection
                return


def answer(listener, route, data):
    with next_request(listener, route) as connection:
        connection.sendall(data)


def test_a_daemon_that_dies_at_any_byte_of_its_answer_is_said_to_have_gone(cli, in_thread):
    whole = HEAD + chunk(kind="stage") + chunk(exit=0)
    with listen(cli) as listener:
        for length in range(whole.rindex(b"}\n") + 2):
            asking = in_thread(ask, cli, "up", {})
            answer(listener, "up", whole[:length])
            with pytest.raises(SparkctlError, match="the daemon went away"):
                asking.result(DEADLINE)


def test_heartbeats_are_read_past_and_an_error_ends_a_stream(cli, in_thread):
    error = {"code": "failed", "message": "it broke", "remedy": "mend it"}
    shown = []
    with listen(cli) as listener:
        asking = in_thread(ask, cli, "up", {}, shown.append)
        beats = b"HTTP/1.1 100 Continue\r\n\r\n" * 2 + HEAD + b"1\r\n \r\n" * 2
        answer(listener, "up", beats + chunk(error="a line's own") + chunk(error=error))
    with pytest.raises(SparkctlError, match="it broke"):
        asking.result(DEADLINE)
    assert shown == [{"error": "a line's own"}]


def test_progress_is_shown_before_the_next_message_has_come(cli, in_thread):
    shown = []
    with listen(cli) as listener:
        asking = in_thread(ask, cli, "up", {}, shown.append)
        with next_request(listener, "up") as connection:
            connection.sendall(HEAD + chunk(kind="stage"))
            assert wait_until(lambda: shown == [{"kind": "stage"}], DEADLINE)
            connection.sendall(chunk(exit=0))
    assert asking.result(DEADLINE) == {"exit": 0}


def test_a_daemon_that_another_command_has_just_replaced_is_left_running(cli, in_thread):
    with listen(cli) as listener:
        asking = in_thread(ask, cli, "status", {})
        answer(listener, "status", CONFLICT)
        answer(listener, "about", result(version=sparkctl.__version__, pid=0, busy=True))
        answer(listener, "status", result(state="ready"))
    assert asking.result(DEADLINE)["result"] == {"state": "ready"}


def test_a_newer_daemon_that_wins_the_start_is_said_to_be_newer(cli, in_thread):
    log = cli.home.daemon_log
    with open(files.lock(cli.home.lock)):
        asking = in_thread(ask, cli, "status", {})
        assert wait_until(lambda: log.exists() and "runs already" in log.read_text(), DEADLINE)
        with listen(cli) as listener:
            answer(listener, "status", CONFLICT)
            answer(listener, "about", result(version="999", pid=0, busy=False))
    with pytest.raises(Refused, match="the daemon is sparkctl 999"):
        asking.result(DEADLINE)

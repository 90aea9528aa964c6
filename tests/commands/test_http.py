"""The API over HTTP, from a real daemon that has no nodes."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

import sparkctl
from sparkctl.api.routes import PREFIX, ROUTES, Scope
from sparkctl.cli.connection import request
from sparkctl.client import ApiError, Client, ErrorCode
from sparkctl.daemon.http.dispatch import HANDLERS
from sparkctl.home import Home
from tests.support.command import plain_environment
from tests.support.owner import SPARKCTL
from tests.support.waiting import DEADLINE, wait_until


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = Home.find(str(tmp_path_factory.mktemp("api")))
    home.make_state()
    argv = [*SPARKCTL, "--home", home.config, "daemon", "run"]
    with subprocess.Popen(argv, env=plain_environment(), stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_until(Client(home).transport.is_listening, "the daemon to listen")
            yield home
        finally:
            daemon.kill()


def send(home, method, target, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(DEADLINE)
        connection.sock.connect(os.fspath(home.socket))
        connection.request(method, target, body, headers)
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())


def test_every_route_has_a_handler_and_a_place_of_its_own():
    assert HANDLERS.keys() == ROUTES.keys()
    assert len({(route.method, route.path) for route in ROUTES.values()}) == len(ROUTES)
    writing = {name for name, route in ROUTES.items() if route.scope is Scope.READ and route.method != "GET"}
    assert writing == {"sign_in", "sign_out"}


@pytest.mark.parametrize(
    ("request_line", "body", "status", "code", "words"),
    [
        (
            "PUT /paused",
            '{"paused": "false"}',
            400,
            "invalid_request",
            "`paused`: input should be a valid boolean",
        ),
        ("PUT /paused", '{"paused": 0}', 400, "invalid_request", "`paused`"),
        ("PUT /paused", "{}", 400, "invalid_request", "`paused`: field required"),
        ("PUT /paused", '{"paused": tru', 400, "invalid_request", "not JSON"),
        ("PUT /paused", b"\xff\xfe\xfd", 400, "invalid_request", "not JSON"),
        ("PUT /paused", "[true]", 400, "invalid_request", "a JSON object"),
        pytest.param("PUT /paused", "[" * 100_000, 400, "invalid_request", "not JSON", id="deep"),
        (
            "PUT /paused",
            '{"paused": true, "pause": 1}',
            400,
            "invalid_request",
            "`pause` is not one of its keys",
        ),
        ("PUT /paused?paused=true", "", 400, "invalid_request", "in a JSON body"),
        ("POST /notifications", '{"text": " "}', 400, "invalid_request", "`text`"),
        ("POST /commands", '{"nodes": [], "argv": [], "timeout": 1}', 400, "invalid_request", "`argv`"),
        (
            "POST /commands",
            '{"nodes": [], "argv": ["x"], "timeout": NaN}',
            400,
            "invalid_request",
            "`timeout`",
        ),
        ("POST /operations/up", '{"seconds": "2h"}', 400, "invalid_request", "`seconds`"),
        ("POST /operations/up", '{"set": "a=b"}', 400, "invalid_request", "`set`"),
        (
            "POST /operations/up",
            '{"replace": [1]}',
            400,
            "invalid_request",
            "`replace` is not one of its keys",
        ),
        ("POST /operations/up", '{"skip": ["ssh"]}', 422, "invalid_config", "cannot be skipped"),
        ("POST /operations/down", '{"all": true, "burst": true}', 400, "invalid_request", "only one of"),
        ("POST /operations/back", '{"release": 0}', 400, "invalid_request", "`release`"),
        ("POST /operations/run", '{"profile": "a", "command": ["\\u0000"]}', 400, "invalid_request", "NUL"),
        ("POST /measurements/bench", '{"concurrency": [0]}', 400, "invalid_request", "from 1 to 256"),
        ("POST /operations/up", '{"profile": "caf\\udce9"}', 400, "invalid_request", "not UTF-8"),
        ("POST /cancel", "", 409, "refused", "no operation is running"),
        ("GET /operations/7/events", None, 404, "not_found", "there is no operation 7"),
        ("POST /daemon/stop", '{"now": true}', 400, "invalid_request", "`now`"),
        ("PUT /releases/x/mark", '{"verdict": "good"}', 400, "invalid_request", "`release`"),
        ("PUT /releases/1/mark", '{"verdict": "fine"}', 400, "invalid_request", "'good' or 'bad'"),
        ("PUT /releases/1/mark", '{"verdict": "good"}', 404, "not_found", "there is no release 1"),
        (f"GET /releases/{2**63}", None, 400, "invalid_request", "`release`"),
        ("GET /events?limit=-1", None, 400, "invalid_request", "`limit`"),
        ("GET /events?limit=1&limit=2", None, 400, "invalid_request", "twice"),
        ("GET /events/stream?after=x", None, 400, "invalid_request", "`after`"),
        ("GET /logs/stream", None, 422, "invalid_config", "cluster.yaml"),
        ("GET /status", None, 422, "invalid_config", "cluster.yaml"),
        ("POST /status", "{}", 405, "wrong_method", "takes GET"),
        ("GET /nothing", None, 404, "no_route", "/api/v1/nothing"),
    ],
)
def test_a_bad_request_gets_a_status_a_code_and_a_remedy(home, request_line, body, status, code, words):
    method, path = request_line.split()
    got, error = send(home, method, PREFIX + path, body)
    assert (got, error["code"]) == (status, code) and words in error["message"]
    assert error.keys() == {"code", "message", "remedy"} and error["remedy"]


def test_the_routes_of_the_first_release_check_their_bodies_too(home):
    assert send(home, "POST", "/v1/pause", "{")[0] == 400
    assert request(home, "pause", {"paused": "false"})["exit"] == request(home, "release", {})["exit"] == 2


def test_any_release_may_ask_about_the_daemon_and_only_the_command_insists_on_its_own(home):
    pid = int(home.lock.read_text())
    about = {"result": {"version": sparkctl.__version__, "pid": pid, "busy": False}, "exit": 0}
    assert send(home, "POST", "/v1/about", "{}", **{"Sparkctl-Version": "999"}) == (200, about)
    assert send(home, "POST", "/v1/events", "{}", **{"Sparkctl-Version": "999"})[0] == 409
    assert Client(home.config).about().pid == pid
    with pytest.raises(ApiError) as raised:
        Client(home, version="999").about()
    assert raised.value.code is ErrorCode.OTHER_VERSION


def test_a_frozen_daemon_is_given_up_on_and_named(home):
    os.kill(pid := Client(home).about().pid, signal.SIGSTOP)
    try:
        with pytest.raises(ApiError, match=f"said nothing for 0.1s.*kill -9 {pid}") as raised:
            Client(home, timeout=0.1).status()
    finally:
        os.kill(pid, signal.SIGCONT)
    assert raised.value.code is ErrorCode.DAEMON_SILENT


def first_bytes(home, head, count, body=b""):
    with socket.socket(socket.AF_UNIX) as stream:
        stream.settimeout(DEADLINE)
        stream.connect(os.fspath(home.socket))
        headers = f"Host: localhost\r\nSparkctl-Heartbeat: 0.05\r\nContent-Length: {len(body)}"
        stream.sendall(f"{head} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)
        with stream.makefile("rb") as reply:
            return reply.read(count)


def test_a_quiet_stream_and_a_slow_reply_have_heartbeats(home, tmp_path):
    assert b"1\r\n \r\n" * 3 in first_bytes(home, f"GET {PREFIX}/events/stream?limit=0", 200)
    with socket.create_server(os.fspath(slow := tmp_path / "agent"), family=socket.AF_UNIX):
        body = json.dumps({"socket": str(slow)}).encode()
        beats = b"HTTP/1.1 100 Continue\r\n\r\n" * 3
        assert first_bytes(home, f"POST {PREFIX}/daemon/ssh-agent", len(beats), body) == beats


def test_a_command_that_asks_the_daemon_loads_no_slow_library(home):
    argv = [sys.executable, "-X", "importtime", "-m", "sparkctl", "--home", home.config, "status"]
    said = subprocess.run(
        argv, env=plain_environment(), capture_output=True, text=True, timeout=DEADLINE
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in said.splitlines()}
    assert "sparkctl.client" in imported and not imported & {"asyncio", "dataclasses", "pydantic", "ssl"}


def test_a_client_starts_no_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKCTL_HOME", str(tmp_path))
    with pytest.raises(ApiError, match=str(tmp_path)) as raised:
        Client().status()
    assert raised.value.code is ErrorCode.NO_DAEMON and not list(tmp_path.iterdir())

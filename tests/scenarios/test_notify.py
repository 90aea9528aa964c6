"""Notifications, through the real apprise to receivers on loopback."""

import http.server
import json
import socket
import threading

import pytest

from tests.support.profiles import small
from tests.support.waiting import wait_until

TOKEN = "s3cr3t-t0ken"


class Inbox(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Letterbox)
        self.url = f"json://127.0.0.1:{self.server_port}/{TOKEN}"
        self.messages, self.status = [], 200

    def gets(self, title):
        def found():
            return [one["message"] for one in self.messages if one["title"] == f"sparkctl: {title}"]

        return wait_until(found, f'"{title}"', 60)[0]


class Letterbox(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        message, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        self.server.messages += [message] * (status == 200)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def inbox():
    with Inbox() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_each_change_is_told_once_past_a_silent_receiver_and_a_restart(sparks, inbox):
    owner = sparks(1)
    spark = owner["spark-a"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        owner.configure(notify=[f"json://127.0.0.1:{silent.getsockname()[1]}/?rto=600", inbox.url])
        owner.profile("llm", llm=small("llama.cpp", recovery={"limit": 1}))
        owner.profile("bad", other=small("vllm"))
        owner.run("up", "llm")

        spark.inject("log", line="ValueError: a bad build", exit=1)
        owner.run("up", "bad", exit=4)
        assert "llm is serving again, after `up` failed" in inbox.gets("the cluster rolled back")

        spark.inject("stuck-clock")
        spark.inject("kill-rank")
        assert "was killed by signal 9; relaunching (recovery 1 of 1" in inbox.gets("llm recovered")
        assert "unplug the brick" in inbox.gets("spark-a has a stuck GPU clock")

        spark.inject("memory", available=1)
        assert "the memory guard stopped llm" in inbox.gets("spark-a ran short of memory")
        assert "stays down" in inbox.gets("llm failed")
        spark.fix("memory")

        owner.kill_daemon()
        owner.run("up")
        wait_until(lambda: len(inbox.messages) > 5, "one more message")
    assert [one["title"] for one in inbox.messages[5:]] == ["sparkctl: llm recovered"]
    assert {one["type"] for one in inbox.messages if "failed" in one["title"]} == {"failure"}


def test_a_receiver_that_refuses_is_named_without_its_token_and_tried_again(sparks, inbox):
    owner = sparks(1)
    assert "names no receiver" in owner.run("notify", exit=2).stderr
    owner.configure(notify=f"example/{TOKEN}")
    said = owner.run("notify", exit=2).stderr
    assert "notify[0]: expected an apprise URL" in said

    owner.configure(notify=[inbox.url, f"nosuch://{TOKEN}"])
    said += (sent := owner.run("notify", "a <b> & ü", exit=1).stdout)
    assert "notify[1]  nosuch://...  failed  apprise does not take this URL" in sent
    assert [one["message"] for one in inbox.messages] == ["a <b> & ü"]

    owner.configure()
    owner.profile("llm", llm=small("llama.cpp"))
    owner.run("up", "llm")
    owner["spark-a"].inject("stuck-clock")
    inbox.status = 503
    owner.configure(notify=[inbox.url, f"nosuch://{TOKEN}"])
    owner.until("degraded")
    owner.hears("warning", "cannot send to notify[0] (json://...): it answered with status 503")
    inbox.status = 200
    inbox.gets("spark-a has a stuck GPU clock")
    (note,) = wait_until(lambda: len(notes := owner.status()["notes"]) == 1 and notes, "one note to go")
    assert note.startswith("cannot send to notify[1]")
    assert (
        TOKEN not in said + note + owner.run("events").stdout + (owner.home / "state/daemon.log").read_text()
    )

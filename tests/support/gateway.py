"""A real gateway process on a table of the test's own, a server that records, and a client that does not retry."""

import dataclasses
import gzip
import http.client
import json
import queue
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

from sparkctl.gateway.state import read_state
from sparkctl.gateway.table import Backend, Route, Table, store_table
from sparkctl.home import Home
from sparkctl.wire.codec import encode
from tests.support.waiting import DEADLINE, wait_until

CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]


_reserved = []


def free_address():
    """Returns an address on loopback that stays free for a server of this test.

    A socket that is bound and does not listen keeps the kernel from handing its port to anyone else. A server
    that sets SO_REUSEADDR can still listen there, and until one does, connections are refused.
    """
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def message(self):
        return self.json["error"]["message"]


def send(url, path=CHAT, body=None, headers=None, method=None):
    """The connection, whose answer is yet to be read."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=DEADLINE)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
    return connection


def connect(url, data):
    """A socket that has sent these bytes, for requests that no HTTP client would make."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), DEADLINE)
    connection.sendall(data)
    return connection


def finish(connection):
    response = connection.getresponse()
    reply = Reply(response.status, response.headers, response.read())
    connection.close()
    return reply


def call(url, path=CHAT, body=None, headers=None):
    return finish(send(url, path, body, headers))


def chat(url, model="default", headers=None, **fields):
    return call(url, CHAT, {"model": model, "messages": HELLO, **fields}, headers)


def next_event(response, comments=False):
    """Empty at the end."""
    while True:
        event = b"".join(iter(lambda: response.readline().replace(b"\r", b"") or b"\n", b"\n"))
        if comments or not event.startswith(b":"):
            return event


class Recorder(ThreadingHTTPServer):
    """Answers with its model's name. A stream sends what is put in `script`: None ends it, and BREAK breaks it."""

    BREAK = object()
    request_queue_size = 128

    def __init__(self, name="served", port=None, key=None):
        super().__init__(("127.0.0.1", port or int(free_address().partition(":")[2])), _Handler)
        self.name, self.others, self.key, self.script = name, [], key, queue.Queue()
        self.requests, self.peers, self.left = [], set(), threading.Event()
        self.asked, self.reads = threading.Event(), threading.Event()
        self.reads.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def route(self, workload="llm", generation=1, key_file=None, **settings):
        target = Backend(generation, "127.0.0.1", self.server_port, key_file=key_file)
        return Route(workload, workload, target=target, **settings)

    def close(self):
        self.reads.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        names = [self.server.name, *self.server.others]
        self._answer({"data": [{"id": name, "max_model_len": 4096} for name in names]}, {})

    def do_POST(self):
        self.server.asked.set()
        self.server.reads.wait()
        data = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(Reply(self.path, self.headers, data))
        self.server.peers.add(self.client_address)
        body = json.loads(data)
        if body.get("hang_up"):
            self.close_connection = True
        elif body.get("stream"):
            self._stream()
            self.close_connection = not body.get("keep")
        elif not body.get("wait") or self._next() is None:
            self._answer({"model": self.server.name, "by": self.server.name}, body)

    def _answer(self, document, asked):
        refused = self.server.key and self.headers.get_all("Authorization") != [f"Bearer {self.server.key}"]
        data = json.dumps(document).encode()
        self.send_response(401 if refused else asked.get("status", 200))
        if asked.get("gzip"):
            data = gzip.compress(data)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Connection", "keep-alive" if asked.get("keep") else "close")
        self.send_header("Location", CHAT)
        self.send_header("Set-Cookie", "session=1")
        self.send_header("X-Request-Id", "r-1")
        self.end_headers()
        self.wfile.write(data)

    def _stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while (piece := self._next()) is not Recorder.BREAK:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece or b""), piece or b""))
            if piece is None:
                return

    def _next(self):
        while True:
            try:
                if not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                    raise ConnectionResetError
            except BlockingIOError:
                pass
            except OSError:
                self.server.left.set()
                return Recorder.BREAK
            try:
                return self.server.script.get(timeout=0.02)
            except queue.Empty:
                continue

    def log_message(self, *words):
        pass


class Standalone:
    """Plays the daemon's part."""

    def __init__(self, folder):
        self.home, self.processes = Home.find(str(folder)), []
        self.table = self._usual = Table(
            free_address(), hold=600, idle=600, aliases=("default",), primary="llm"
        )
        self.url = f"http://{self.table.listen}"
        self.home.make_state()
        self.start()

    def start(self):
        store_table(self.home, self.table)
        self.processes.append(process := subprocess.Popen(self.home.command("gateway", "run")))
        wait_until(lambda: (now := self.state())["pid"] == process.pid and now["url"], "the gateway")
        return process

    def tell(self, *routes, **changes):
        serving = tuple(route.target.generation for route in routes if route.target)
        self.table = dataclasses.replace(self._usual, **{"routes": routes, "serving": serving, **changes})
        return wait_until(lambda: read_state(self.home, {"table": encode(self.table)}), "its answer")

    def state(self):
        """Asks again if need be, since on a busy machine a gateway may miss the product's short deadline."""
        return wait_until(lambda: read_state(self.home), "its answer")

    def until(self, **counts):
        wait_until(lambda: counts.items() <= self.state().items(), f"the gateway to have {counts}")

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        assert "Traceback" not in (log := self.home.gateway_log.read_text()), log


class ClientLoop:
    """Asks again and again from a few threads, and keeps every failure."""

    MOST = 5000

    def __init__(self, *askers):
        self.answers, self.failures = [[] for _ in askers], []
        self._done = threading.Event()
        self._threads = [
            threading.Thread(target=self._ask, args=pair) for pair in zip(askers, self.answers, strict=True)
        ]

    def _ask(self, asker, answers):
        for _ in range(self.MOST):
            try:
                answers.append(asker())
            except Exception as error:
                self.failures.append(repr(error))
            if self._done.wait(0.02):
                return

    def goes_on(self):
        """Waits until each has had an answer to a request made from now on."""
        before = [len(answers) for answers in self.answers]
        wait_until(
            lambda: (
                self.failures
                or all(len(own) > had + 1 for own, had in zip(self.answers, before, strict=True))
            ),
            "more answers",
        )
        assert not self.failures

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind, *error):
        self._done.set()
        for thread in self._threads:
            thread.join()
        assert kind or not self.failures

"""The HTTP server under every stand-in."""

import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from ..state import Json
from .group import listen
from .rank import Failure, Rank


class Reply(NamedTuple):
    status: int
    body: Json | str | Iterator[Json] = ""  # JSON, plain text, or server-sent events


class Server:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self._client = threading.local()

    def answer(self, method: str, path: str, authorization: str, body: bytes) -> Reply:
        raise NotImplementedError

    def answered(self, method: str, path: str, status: int) -> None:
        """For an engine that keeps an access log."""

    def serve(self, host: str, port: int) -> None:
        try:
            listeners = listen(self.rank, host, port)
        except OSError as problem:
            raise Failure(f"OSError: [Errno {problem.errno}] {os.strerror(problem.errno or 0)}") from None
        for listener in listeners:
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def client_has_left(self) -> bool:
        try:
            return not self._client.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as problem:
            return not isinstance(problem, BlockingIOError)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._talk, args=listener.accept(), daemon=True).start()

    def _talk(self, connection: socket.socket, address: tuple[str, int]) -> None:
        self._client.connection = connection
        with connection, suppress(OSError):
            _Handler(connection, address, self)  # type: ignore[arg-type]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server  # type: ignore[assignment]

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        status, content = self.server.answer(self.command, path, self.headers.get("Authorization", ""), body)
        self.send_response(status)
        if isinstance(content, dict):
            self._send("application/json", json.dumps(content, separators=(",", ":")))
        elif isinstance(content, str):
            self._send("text/plain", content)
        else:
            self._stream(content)
        self.server.answered(self.command, path, status)

    do_POST = do_GET

    def _send(self, kind: str, text: str) -> None:
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def _stream(self, events: Iterator[Json]) -> None:
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        is_named = False  # as the events of the Messages and Responses APIs are, which have no [DONE]
        for event in events:
            name = f"event: {event['type']}\n" if (is_named := "type" in event) else ""
            self._chunk(f"{name}data: {json.dumps(event)}\n\n")
        if not is_named:
            self._chunk("data: [DONE]\n\n")
        self._chunk("")

    def _chunk(self, text: str) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))

    def log_message(self, format: str, *args: object) -> None:
        pass

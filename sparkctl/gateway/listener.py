"""The listening socket and the clients' connections, with limits on how slowly a client may send and read."""

import asyncio
import json
import logging
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import cast

from aiohttp import web

from sparkctl.address import split_address, url_of
from sparkctl.gateway.apis import Api, Refusal
from sparkctl.gateway.body import READ_TIMEOUT

MAX_CONNECTIONS = 1024
KEEP_ALIVE_TIMEOUT = 75.0
# Closing a connection at once might meet a request, so a busy client learns of the close from its next answer.
CLOSING_TIMEOUT = 5.0
WRITE_TIMEOUT = 60.0
CHECK_INTERVAL = 1.0
# aiohttp would log the bytes of a request that it cannot parse, which may be a prompt.
_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)


class Listener:
    def __init__(self, answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        self._answer = answer
        self.connections: set[Connection] = set()
        self.socket: socket.socket | None = None
        self.url: str | None = None
        self.problem: str | None = None
        self._server: asyncio.Server | None = None

    async def listen(self, address: str, inherited: socket.socket | None = None) -> None:
        """Listen on the address, or set `problem`. Using an earlier gateway's socket turns no client away."""
        host, port = split_address(address)
        if self.url == url_of(host, port):
            return
        self.stop_listening()
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, *_, place = min(found, key=lambda one: one[0] != socket.AF_INET)
            if inherited and inherited.getsockname()[:2] != place[:2]:
                inherited.close()
                inherited = None
            self.socket = inherited or socket.create_server(place, family=family, dualstack_ipv6=host == "::")
        except (OSError, ValueError) as error:
            cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
            self.problem = (
                f"the gateway cannot listen on {address}: {cause}; stop the program that "
                "uses it, or change `gateway.listen` in cluster.yaml"
            )
            return
        self.url, self.problem = url_of(host, port), None
        http = web.Server(
            self._handle,
            handler_cancellation=True,
            access_log=None,
            logger=_SILENT,
            keepalive_timeout=KEEP_ALIVE_TIMEOUT,
        )
        self._server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self, http()), sock=self.socket, backlog=MAX_CONNECTIONS
        )

    def stop_listening(self) -> None:
        if self._server:
            self._server.close()
        self._server = self.socket = self.url = None
        for connection in self.connections:
            connection.is_closing = True

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (connection := _connection_of(request)) is None:
            return web.Response(status=499)
        connection.idle_since = connection.head_awaited_since = None
        try:
            response = await self._answer(request)
        finally:
            connection.idle_since = connection.loop.time()
        if not response.prepared:
            announce_close(request, response)
        return response


class Connection(asyncio.Protocol):
    """Passes a client's bytes to aiohttp, and adds the deadlines that aiohttp lacks."""

    def __init__(self, listener: Listener, http: asyncio.Protocol) -> None:
        self._listener, self._http, self.loop = listener, http, asyncio.get_running_loop()
        self.idle_since: float | None = self.loop.time()
        self.head_awaited_since: float | None = self.loop.time()
        self.is_closing = False
        self._unsent, self._last_read = 0, 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self.is_closing = cast(asyncio.Transport, transport), self._listener.url is None
        self._listener.connections.add(self)
        self._http.connection_made(transport)
        self._check_deadlines()
        if len(self._listener.connections) > MAX_CONNECTIONS:
            self._reject(
                Refusal(
                    503,
                    "gateway_full",
                    f"the gateway has {MAX_CONNECTIONS} connections open, which "
                    "is its limit; try again in a moment",
                )
            )

    def data_received(self, data: bytes) -> None:
        if self.idle_since is not None and self.head_awaited_since is None:
            self.head_awaited_since = self.loop.time()
        self._http.data_received(data)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._listener.connections.remove(self)
        self._http.connection_lost(exc)

    def _check_deadlines(self) -> None:
        self._timer = self.loop.call_later(CHECK_INTERVAL, self._check_deadlines)
        now, unsent = self.loop.time(), self._transport.get_write_buffer_size()
        if not self._unsent or unsent < self._unsent:
            self._last_read = now
        self._unsent = unsent
        if now - self._last_read > WRITE_TIMEOUT:
            self._transport.abort()
        elif self.head_awaited_since and now - self.head_awaited_since > READ_TIMEOUT:
            self._reject(Refusal(408, "request_timeout", f"no request came within {READ_TIMEOUT:g}s"))
        elif self.is_closing and self.idle_since and now - self.idle_since > CLOSING_TIMEOUT:
            self._transport.close()

    def _reject(self, refusal: Refusal) -> None:
        if not self._transport.is_closing():
            body = json.dumps(refusal.document(Api.CHAT))
            status = f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}"
            headers = f"Connection: close\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            self._transport.write(f"{status}\r\n{headers}\r\n\r\n{body}".encode())
            self._transport.close()


def announce_close(request: web.BaseRequest, response: web.StreamResponse) -> None:
    """Make this the connection's last response if the gateway no longer listens on its address."""
    if (connection := _connection_of(request)) and connection.is_closing:
        response.force_close()


def _connection_of(request: web.BaseRequest) -> Connection | None:
    return cast(Connection | None, request.transport and request.transport.get_protocol())

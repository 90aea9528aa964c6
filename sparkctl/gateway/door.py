"""The listening socket and the clients' connections. One that is slow to ask or to read is shown out."""

import asyncio
import json
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from aiohttp import web

from sparkctl.address import split_address, url_of
from sparkctl.gateway.apis import Api, Refusal
from sparkctl.gateway.intake import SILENCE

MAX_CONNECTIONS = 1024
KEEP_ALIVE = 75.0
# A client that is still using a connection is told with its next answer not to; closing it now might meet a request.
LAST_CALL = 5.0
UNREAD_FOR = 60.0
# aiohttp would log the bytes of a request that it cannot parse, which may be a prompt.
_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)

Answer = Callable[[web.BaseRequest, Callable[[], bool]], Awaitable[web.StreamResponse]]


@dataclass
class Visit:
    transport: asyncio.Transport
    idle_since: float | None = field(default_factory=time.monotonic)
    awaited_since: float | None = field(default_factory=time.monotonic)
    """A request's head is due once it has connected, and later once the first byte of one has come."""
    is_last: bool = False
    unsent: int = 0
    read_at: float = 0.0


class Line(web.RequestHandler):
    visit: Visit

    def data_received(self, data: bytes) -> None:
        if data and self.visit.idle_since is not None and self.visit.awaited_since is None:
            self.visit.awaited_since = time.monotonic()
        super().data_received(data)


class Door(web.Server):
    def __init__(self, answer: Answer) -> None:
        super().__init__(self._handle, handler_cancellation=True)
        self._answer = answer
        self.visits: dict[web.RequestHandler, Visit] = {}
        self.socket: socket.socket | None = None
        self.url: str | None = None
        self.problem: str | None = None
        self._listener: asyncio.Server | None = None

    def __call__(self) -> Line:
        loop = asyncio.get_running_loop()
        return Line(self, loop=loop, access_log=_SILENT, logger=_SILENT, keepalive_timeout=KEEP_ALIVE)

    async def listen(self, address: str, inherited: socket.socket | None = None) -> None:
        """An inherited socket has never stopped listening, so no client is turned away."""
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
            self.problem = f"cannot listen on {address}: {cause}; free it, or change `gateway.listen`"
            return
        self.url, self.problem = url_of(host, port), None
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self, sock=self.socket, backlog=MAX_CONNECTIONS)

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.close()
        self._listener = self.socket = self.url = None
        for visit in self.visits.values():
            visit.is_last = True

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        # asyncio leaves this out for a socket that it did not make itself.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        assert isinstance(handler, Line)
        self.visits[handler] = handler.visit = Visit(transport, is_last=self.url is None)
        if len(self.visits) > MAX_CONNECTIONS:
            _show_out(transport, Refusal(503, "gateway_full", f"{MAX_CONNECTIONS} connections are open"))

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self.visits.pop(handler, None)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if (visit := self.visits.get(request.protocol)) is None:
            return web.Response(status=499)
        visit.idle_since = visit.awaited_since = None
        try:
            response = await self._answer(request, lambda: visit.is_last)
        finally:
            visit.idle_since = time.monotonic()
        if visit.is_last and not response.prepared:
            response.force_close()
        return response

    def sweep(self) -> None:
        now = time.monotonic()
        for visit in list(self.visits.values()):
            idle_for = 0.0 if visit.idle_since is None else now - visit.idle_since
            unsent = visit.transport.get_write_buffer_size()
            if not visit.unsent or unsent < visit.unsent:
                visit.read_at = now
            visit.unsent = unsent
            if now - visit.read_at > UNREAD_FOR:
                visit.transport.abort()
            elif visit.awaited_since and now - visit.awaited_since > SILENCE:
                _show_out(
                    visit.transport, Refusal(408, "request_timeout", f"no request came within {SILENCE:g}s")
                )
            elif visit.is_last and idle_for > LAST_CALL:
                visit.transport.close()


def _show_out(transport: asyncio.Transport, refusal: Refusal) -> None:
    if not transport.is_closing():
        body = json.dumps(refusal.document(Api.CHAT))
        head = f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}\r\nConnection: close"
        transport.write(
            f"{head}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        transport.close()

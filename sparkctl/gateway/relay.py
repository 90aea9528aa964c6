"""Carries one request to a server, and its answer back. Leaving this code in any way closes the server's connection."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from sparkctl.gateway.apis import Api, Refusal
from sparkctl.gateway.browsers import let_the_page_read
from sparkctl.gateway.fields import Fields
from sparkctl.gateway.form import Form
from sparkctl.gateway.pool import read_head
from sparkctl.gateway.replies import Replies
from sparkctl.gateway.rewrite import rewrite
from sparkctl.gateway.state import CLIENT_HEADER, Client
from sparkctl.gateway.table import Route, Table
from sparkctl.gateway.upstream import BROKEN, NotReached, Upstream
from sparkctl.units import show_time

log = logging.getLogger("sparkctl.gateway")

# Well under the 60 s after which nginx closes a silent stream.
COMMENT_INTERVAL = 15.0
_OF_ONE_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("content-length", "content-encoding", "date", "server"),
}
_OF_A_REQUEST = _OF_ONE_HOP | {
    *("host", "expect", "content-type", "accept-encoding", "origin"),
    *("authorization", "proxy-authorization", "x-api-key", CLIENT_HEADER.lower()),
}
_SOUND = ("audio/", "application/octet-stream")
_COMMENT = b": keep-alive\n\n"
# Anthropic's API has an event for this, and its clients count only events as signs of life.
_PING = b'event: ping\ndata: {"type": "ping"}\n\n'


@dataclass
class Call:
    request: web.BaseRequest
    api: Api
    client: Client
    body: Fields | Form
    name: str
    let_go: Callable[[], None]
    """Gives up the body's room, once the server has taken it."""
    is_last: Callable[[], bool]
    """Its connection will not be kept."""


class Relay:
    def __init__(self, call: Call, table: Table, route: Route, upstream: Upstream) -> None:
        self._call, self._table, self._route, self._upstream = call, table, route, upstream
        self._stream: web.StreamResponse | None = None
        self._is_started = self._has_spoken = self._is_sound = False

    async def carry(self) -> web.StreamResponse:
        call, upstream, group = self._call, self._upstream, self._route.group
        call.client["open"] += 1
        upstream.requests.add(cut := asyncio.timeout(None))
        try:
            async with cut:
                await upstream.list_models()
                return await self._exchange()
        except BROKEN as error:
            if (transport := call.request.transport) is None or transport.is_closing():
                raise ConnectionResetError from None  # it was the client's end that broke
            if not self._is_started:
                raise NotReached(f"{group} was stopped") from None
            how = "was stopped" if cut.expired() else "broke off"
            failure = Refusal(502, "upstream_lost", f"{group} {how} before it had answered")
            if isinstance(error, aiohttp.SocketTimeoutError):
                failure = Refusal(
                    504, "upstream_silent", f"{group} sent nothing for {show_time(self._table.idle)}"
                )
            log.warning("%s, to %s (%s)", failure, call.client["name"], type(error).__name__)
        finally:
            upstream.requests.remove(cut)
            call.client["open"] -= 1
        if self._stream is None:
            raise failure
        if self._is_sound and (transport := call.request.transport):
            transport.abort()  # sound has no way to say so, and a clean end would pass for the whole of it
            raise ConnectionResetError
        await self._stream.write(failure.event(call.api))
        return self._stream

    async def _exchange(self) -> web.StreamResponse:
        call, upstream, rules = self._call, self._upstream, self._route.rules
        kind = call.request.headers["Content-Type"] if isinstance(call.body, Form) else "application/json"
        headers = [*_passed_on(call.request.headers, _OF_A_REQUEST), *upstream.credentials()]
        headers.append(("Content-Type", kind))
        # An answer that is not streamed is silent until it is whole, so a limit on that would be a total one.
        silence = self._table.idle if call.body.raw("stream") == b"true" else None
        connection, content = await upstream.connection(), None
        try:
            self._is_started = True
            call.client["total"] += 1
            body = rewrite(call.body, call.api, rules, upstream.own_name(call.name, self._route))
            query = call.request.rel_url.raw_query_string
            line = f"POST {call.api.value}{'?' if query else ''}{query}"
            upstream.pool.send(connection, line, headers, body, silence)
            del body
            call.body.clear()
            head, content = await read_head(connection)
            call.let_go()
            if head.code == 401:
                raise upstream.key_refused()
            replies = Replies(call.api, rules, call.name or self._route.workload)
            headers = _passed_on(head.headers, _OF_ONE_HOP)
            if (kind := head.headers.get("Content-Type", "")).startswith("text/event-stream"):
                return await self._pass_events(await self._begin(head.code, headers), content, replies)
            if kind.startswith(_SOUND):
                return await self._pass_sound(await self._begin(head.code, headers), content)
            return web.Response(status=head.code, body=replies.whole(await content.read()), headers=headers)
        finally:
            upstream.pool.give_back(connection, content, streamed=self._stream is not None)

    async def _begin(self, status: int, headers: list[tuple[str, str]]) -> web.StreamResponse:
        stream = web.StreamResponse(status=status, headers=headers)
        stream.headers["X-Accel-Buffering"] = "no"  # for an nginx in front
        let_the_page_read(self._call.request, stream)
        if self._call.is_last():
            stream.force_close()
        await stream.prepare(self._call.request)
        self._stream = stream
        return stream

    async def _pass_sound(
        self, stream: web.StreamResponse, content: aiohttp.StreamReader
    ) -> web.StreamResponse:
        """It is passed on as it comes, so that it can be played at once."""
        self._is_sound = True
        while chunk := await content.readany():
            await stream.write(chunk)
        await stream.write_eof()
        return stream

    async def _pass_events(
        self, stream: web.StreamResponse, content: aiohttp.StreamReader, replies: Replies
    ) -> web.StreamResponse:
        comments = asyncio.create_task(self._comment_on_silence(stream))
        try:
            while chunk := await content.readany():
                if events := replies.events(chunk):
                    self._has_spoken = True
                    await stream.write(events)
        finally:
            comments.cancel()
        await stream.write_eof(replies.rest())
        return stream

    async def _comment_on_silence(self, stream: web.StreamResponse) -> None:
        """Only whole events are written, so a comment always falls between two."""
        with contextlib.suppress(ConnectionError):
            while True:
                self._has_spoken = False
                await asyncio.sleep(min(COMMENT_INTERVAL, self._table.idle / 4))
                if not self._has_spoken:
                    await stream.write(_PING if self._call.api is Api.MESSAGES else _COMMENT)


def _passed_on(headers: Mapping[str, str], but: set[str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in but]

"""Sends one request to a server and passes its answer back. An unfinished answer closes the server's connection."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from sparkctl.gateway.answer_notes import note_answer, note_events, note_request
from sparkctl.gateway.apis import Api, Refusal
from sparkctl.gateway.browsers import allow_origin
from sparkctl.gateway.fields import Fields
from sparkctl.gateway.form import Form
from sparkctl.gateway.listener import announce_close
from sparkctl.gateway.replies import Replies
from sparkctl.gateway.rewrite import rewrite, rewrite_fields
from sparkctl.gateway.state import CLIENT_HEADER, Client
from sparkctl.gateway.table import Route, Table
from sparkctl.gateway.upstream import CONNECTION_ERRORS, NotReached, Upstream
from sparkctl.store.history.requests import RequestRecord
from sparkctl.units import show_time

log = logging.getLogger("sparkctl.gateway")

# Well under the 60 s after which nginx closes a silent stream.
COMMENT_INTERVAL = 15.0
PIECE_BYTES = 256 * 1024
_HOP_HEADERS = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("content-length", "content-encoding", "date", "server"),
}
_CLIENT_HEADERS = _HOP_HEADERS | {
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
    reserve: Callable[[int], None]
    """Sets the body's share of the `BodyBudget`."""
    record: RequestRecord = field(default_factory=lambda: RequestRecord(0, "", ""))
    began: float = field(default_factory=time.monotonic)


class Relay:
    def __init__(self, call: Call, table: Table, route: Route, upstream: Upstream) -> None:
        self._call, self._table, self._route, self._upstream = call, table, route, upstream
        self._stream: web.StreamResponse | None = None
        self._is_started = self._sent_event = self._is_sound = False

    async def run(self) -> web.StreamResponse:
        """Return the server's answer. Raise NotReached if nothing was sent."""
        call, upstream, group = self._call, self._upstream, self._route.group
        call.client["open"] += 1
        upstream.requests.add(stop := asyncio.timeout(None))
        try:
            async with stop:
                await upstream.list_models()
                return await self._exchange()
        except CONNECTION_ERRORS as error:
            if (transport := call.request.transport) is None or transport.is_closing():
                raise ConnectionResetError from None  # it was the client's end that broke
            if not self._is_started:
                raise (
                    NotReached(f"{group} was stopped") if stop.expired() else upstream.not_reached(error)
                ) from None
            how = "was stopped" if stop.expired() else "broke off"
            failure = Refusal(502, "upstream_lost", f"{group} {how} before it had answered")
            if isinstance(error, TimeoutError) and not stop.expired():
                failure = Refusal(
                    504, "upstream_silent", f"{group} sent nothing for {show_time(self._table.idle)}"
                )
            log.warning("%s, to %s (%s)", failure, call.client["name"], type(error).__name__)
        finally:
            upstream.requests.remove(stop)
            upstream.last_used = time.monotonic()
            call.client["open"] -= 1
        call.record.status, call.record.error = failure.status, failure.code
        if self._stream is None:
            raise failure
        if self._is_sound and (transport := call.request.transport):
            transport.abort()  # audio has no error event, and a clean end would pass for the whole of it
            raise ConnectionResetError
        await self._stream.write(failure.event(call.api))
        return self._stream

    async def _exchange(self) -> web.StreamResponse:
        call = self._call
        async with await self._send() as reply:
            call.reserve(0)
            if reply.status == 401:
                raise self._upstream.key_refused()
            replies = Replies(call.api, self._route.rules, call.name or self._route.workload)
            headers, kind = _without(reply.headers, _HOP_HEADERS), reply.headers.get("Content-Type", "")
            self._is_sound = kind.startswith(_SOUND)
            if not (self._is_sound or kind.startswith("text/event-stream")):
                note_answer(call.record, answer := await reply.read())
                return web.Response(status=reply.status, body=replies.whole(answer), headers=headers)
            stream = web.StreamResponse(status=reply.status, headers=headers)
            stream.headers["X-Accel-Buffering"] = "no"  # for an nginx in front
            allow_origin(call.request, stream)
            announce_close(call.request, stream)
            await stream.prepare(call.request)
            self._stream = stream
            if self._is_sound:
                async for chunk in reply.content.iter_any():
                    await stream.write(chunk)
            else:
                await self._pass_events(stream, reply.content, replies)
            return stream

    async def _send(self) -> aiohttp.ClientResponse:
        call, upstream = self._call, self._upstream
        data = self._rewritten(upstream.own_name(call.name, self._route))
        kind = call.request.headers["Content-Type"] if isinstance(call.body, Form) else "application/json"
        headers = _without(call.request.headers, _CLIENT_HEADERS)
        headers += [("Content-Type", kind), ("Content-Length", str(len(data)))]
        query, stream = call.request.rel_url.raw_query_string, call.body.raw("stream")
        path = f"{call.api.value}?{query}" if query else call.api.value
        may_stream = call.api is Api.SPEECH or stream not in (b"", b"false", b"null")
        idle = self._table.idle
        async with asyncio.timeout(idle):  # aiohttp starts its own only once the server has read the body
            return await upstream.request(path, headers, idle, self._upload(data), may_stream)

    def _rewritten(self, model: str | None) -> bytes:
        call, rules = self._call, self._route.rules
        if isinstance(call.body, Form):
            return rewrite(call.body, call.api, rules, model)
        note_request(call.record, body := rewrite_fields(call.body, call.api, rules, model))
        return bytes(body)

    async def _upload(self, data: bytes) -> AsyncIterator[bytes]:
        """Yield the body. aiohttp asks for it once it has a connection, and from then on there is no retry."""
        self._is_started = True
        self._call.client["total"] += 1
        self._call.body.clear()
        for start in range(0, len(data), PIECE_BYTES):
            yield data[start : start + PIECE_BYTES]

    async def _pass_events(
        self, stream: web.StreamResponse, content: aiohttp.StreamReader, replies: Replies
    ) -> None:
        comments = asyncio.create_task(self._comment_on_silence(stream))
        try:
            async for chunk in content.iter_any():
                if events := replies.events(chunk):
                    self._sent_event = True
                    note_events(self._call.record, self._call.began, events)
                    await stream.write(events)
        finally:
            comments.cancel()
        note_events(self._call.record, self._call.began, rest := replies.rest())
        await stream.write(rest)

    async def _comment_on_silence(self, stream: web.StreamResponse) -> None:
        """Keep a silent stream open. Only whole events are written, so a comment falls between two."""
        with contextlib.suppress(ConnectionError):
            while True:
                self._sent_event = False
                await asyncio.sleep(min(COMMENT_INTERVAL, self._table.idle / 4))
                if not self._sent_event:
                    await stream.write(_PING if self._call.api is Api.MESSAGES else _COMMENT)


def _without(headers: Mapping[str, str], names: set[str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in names]

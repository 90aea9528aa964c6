"""Carries one request to a server, and its answer back. Leaving this code in any way closes the server's connection."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from sparkctl.gateway.apis import Api, Refusal
from sparkctl.gateway.fields import Fields
from sparkctl.gateway.replies import Replies
from sparkctl.gateway.rewrite import rewrite
from sparkctl.gateway.state import CLIENT_HEADER, Client
from sparkctl.gateway.table import Route, Table
from sparkctl.gateway.upstream import CONNECT_DEADLINE, NOT_CONNECTED, NotReached, Upstream
from sparkctl.units import show_time

log = logging.getLogger("sparkctl.gateway")

# Well under the 60 s after which nginx closes a silent stream.
COMMENT_EVERY = 15.0
_OF_ONE_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "proxy-authorization"),
    *("host", "expect", "content-length", "content-encoding", "accept-encoding", "date", "server"),
    *("authorization", "x-api-key", CLIENT_HEADER.lower()),
}


@dataclass
class Call:
    request: web.BaseRequest
    api: Api
    client: Client
    body: Fields
    name: str
    let_go: Callable[[], None]
    """Frees the body, which a long stream has no more use for."""
    is_last: Callable[[], bool]
    """Its connection will not be kept."""


class Relay:
    def __init__(self, call: Call, table: Table, route: Route, upstream: Upstream) -> None:
        self._call, self._table, self._route, self._upstream = call, table, route, upstream
        self._stream: web.StreamResponse | None = None
        self._is_started = self._has_spoken = False

    async def carry(self) -> web.StreamResponse:
        call, group = self._call, self._route.group
        call.client["open"] += 1
        try:
            async with self._upstream.open_request():
                await self._upstream.reach(self._table)
                return await self._exchange()
        except NOT_CONNECTED as error:
            call.client["total"] -= 1
            raise self._upstream.not_reached(error) from error
        except aiohttp.SocketTimeoutError:
            failure = Refusal(
                504, "upstream_silent", f"{group} sent nothing for {show_time(self._table.idle)}"
            )
        except TimeoutError:
            if not self._is_started:
                raise NotReached(f"{group} was stopped") from None
            failure = Refusal(502, "upstream_lost", f"{group} was stopped before it had answered")
        except aiohttp.ClientError:
            if call.request.transport is None or call.request.transport.is_closing():
                raise ConnectionResetError from None  # it was the client's end that broke
            failure = Refusal(502, "upstream_lost", f"{group} broke off before it had answered")
        finally:
            call.client["open"] -= 1
        log.warning("%s, to %s", failure, call.client["name"])
        if self._stream is None:
            raise failure
        await self._stream.write(failure.event(call.api))
        return self._stream

    async def _exchange(self) -> web.StreamResponse:
        call, upstream, rules = self._call, self._upstream, self._route.rules
        streamed = call.body.raw("stream") == b"true"
        headers = _passed_on(call.request.headers)
        headers.update({"Content-Type": "application/json", "Accept-Encoding": "identity"})
        headers.update(upstream.credentials())
        # An answer that is not streamed is silent until it is whole, so a limit on that would be a total one.
        limit = aiohttp.ClientTimeout(
            sock_connect=CONNECT_DEADLINE, sock_read=self._table.idle if streamed else None
        )
        self._is_started = True
        call.client["total"] += 1
        async with upstream.session(streamed=streamed).post(
            upstream.url + call.request.rel_url.raw_path_qs,
            data=rewrite(call.body, call.api, rules, upstream.own_name(call.name, self._route.model)),
            headers=headers,
            timeout=limit,
            allow_redirects=False,
        ) as reply:
            call.let_go()
            if reply.status == 401:
                raise upstream.key_refused()
            replies, headers = (
                Replies(call.api, rules, call.name or self._route.workload),
                _passed_on(reply.headers),
            )
            if reply.content_type == "text/event-stream":
                return await self._pass_events(reply, replies, headers)
            return web.Response(status=reply.status, body=replies.whole(await reply.read()), headers=headers)

    async def _pass_events(
        self, reply: aiohttp.ClientResponse, replies: Replies, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        headers["X-Accel-Buffering"] = "no"  # for an nginx in front
        stream = web.StreamResponse(status=reply.status, headers=headers)
        if self._call.is_last():
            stream.force_close()
        await stream.prepare(self._call.request)
        self._stream = stream
        comments = asyncio.create_task(self._comment_on_silence(stream))
        try:
            while chunk := await reply.content.readany():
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
                await asyncio.sleep(min(COMMENT_EVERY, self._table.idle / 4))
                if not self._has_spoken:
                    await stream.write(b": keep-alive\n\n")


def _passed_on(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP)

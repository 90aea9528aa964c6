"""The OpenAI API, spoken to one model."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

import aiohttp

from sparkctl.clock import monotonic
from sparkctl.measure.reply import Json, NoAnswer, Reply, WrongAnswer, complaint_in, excerpt
from sparkctl.policy.routes import CHAT
from sparkctl.tasks import in_background
from sparkctl.units import MIB, show_time

T = TypeVar("T")
CONNECT_TIMEOUT = 5.0
MAX_PIECE_LENGTH = 16 * MIB
# These say nothing about the build: it is busy, or on its way.
NOT_NOW = (429, 502, 503, 504)


def user(content: object) -> Json:
    return {"role": "user", "content": content}


@contextlib.asynccontextmanager
async def connect(
    url: str, key: str | None, timeout: float, headers: dict[str, str], tunnel: str | None = None
) -> AsyncIterator["Client"]:
    """`tunnel` is a Unix socket that leads to `url`."""
    if key and not (key.isascii() and key.isprintable()):
        raise NoAnswer("its API key cannot be sent in an HTTP request")
    # A connection for each request, since a server may close an idle one just as it is used again.
    options: Json = {"limit": 0, "force_close": True}
    async with aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(tunnel, **options) if tunnel else aiohttp.TCPConnector(**options),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
        headers=headers | ({"Authorization": f"Bearer {key}"} if key else {}),
    ) as session:
        yield Client(session, url, key, timeout)


class Client:
    def __init__(self, session: aiohttp.ClientSession, url: str, key: str | None, timeout: float) -> None:
        self.url, self.model = url, ""
        self._session, self._key, self._timeout = session, key, timeout
        self._last_heard = 0.0

    async def cards(self) -> dict[str, Json]:
        """`/v1/models`, by name."""

        async def read() -> dict[str, Json]:
            async with self._open("/v1/models", None) as response:
                body = await self._whole(response)
            try:
                return {card["id"]: card for card in json.loads(body)["data"]}
            except (ValueError, LookupError, TypeError):
                said = excerpt(body.decode(errors="replace"))
                raise WrongAnswer(f"/v1/models did not answer with a list of models: {said}") from None

        return await self._while_heard(read())

    async def chat(self, *messages: Json, **fields: object) -> Reply:
        async def read() -> Reply:
            reply = Reply()
            async with self._open(CHAT, self._chat_body(messages, fields)) as response:
                reply.take(await self._whole(response), "message")
            return reply

        return await self._while_heard(read())

    async def stream(self, *messages: Json, **fields: object) -> Reply:
        async def read() -> Reply:
            reply, rest = Reply(), b""
            streamed = {**fields, "stream": True, "stream_options": {"include_usage": True}}
            async with self._open(CHAT, self._chat_body(messages, streamed)) as response:
                if response.content_type != "text/event-stream":
                    raise WrongAnswer(f"a stream was asked for, and {response.content_type} came")
                async for data in response.content.iter_any():
                    *lines, rest = self._joined(rest, data).split(b"\n")
                    heard = len(reply.arrivals)
                    for line in lines:
                        reply.take_event(line)
                    # Not for the comments with which a stuck server keeps a stream open.
                    if len(reply.arrivals) > heard:
                        self._last_heard = monotonic()
            reply.take_event(rest)
            return reply

        return await self._while_heard(read())

    def _chat_body(self, messages: tuple[Json, ...], fields: Json) -> Json:
        given = {name: value for name, value in fields.items() if value is not None}
        return {"model": self.model, "messages": messages, **given}

    @contextlib.asynccontextmanager
    async def _open(self, path: str, body: Json | None) -> AsyncIterator[aiohttp.ClientResponse]:
        method, url = "GET" if body is None else "POST", self.url + path
        try:
            async with self._session.request(method, url, json=body, allow_redirects=False) as response:
                if response.status != 200:
                    said: object = (await self._whole(response)).decode(errors="replace")
                    with contextlib.suppress(ValueError, RecursionError):
                        said = json.loads(str(said))
                    kind = NoAnswer if response.status in NOT_NOW else WrongAnswer
                    raise kind(f"{path} answered {response.status}: {complaint_in(said)}")
                yield response
        except (aiohttp.ClientError, OSError) as error:
            number = getattr(error, "errno", None)
            reason = os.strerror(number) if number and number > 0 else excerpt(error) or type(error).__name__
            raise NoAnswer(f"no answer from {self.url}: {reason}") from error

    async def _while_heard(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait until every request has been silent for the timeout, since one that waits in a queue is silent."""
        self._last_heard = monotonic()
        try:
            async with in_background(work) as task:
                while (left := self._last_heard + self._timeout - monotonic()) > 0:
                    if (await asyncio.wait([task], timeout=left))[0]:
                        return task.result()
            raise NoAnswer(f"no token from {self.url} for {show_time(self._timeout)}")
        except (WrongAnswer, NoAnswer) as error:
            if self._key:  # a server may quote it, and the message is stored
                error.args = (str(error).replace(self._key, "***"),)
            raise

    async def _whole(self, response: aiohttp.ClientResponse) -> bytes:
        body = b""
        async for data in response.content.iter_any():
            body = self._joined(body, data)
        return body

    def _joined(self, start: bytes, more: bytes) -> bytes:
        if len(start) > MAX_PIECE_LENGTH:
            raise WrongAnswer(f"the answer is longer than {MAX_PIECE_LENGTH // MIB} MiB in one piece")
        return start + more

"""HTTP to one server, on aiohttp's protocol and parser. With its client, a stream costs two thirds more to start."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from aiohttp import StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import RawResponseMessage

from sparkctl.gateway.apis import Refusal

# Servers close an idle connection after 5 s, and a request that meets that cannot be sent again.
KEEP_ALIVE = 2.0
# Some close one after a stream, without having said so. One that leaves it open for this long is not of that kind.
PROBATION = 1.0

Connect = Callable[[Callable[[], ResponseHandler]], Awaitable[tuple[object, ResponseHandler]]]


class Idle(NamedTuple):
    connection: ResponseHandler
    since: float
    streamed: bool


class Pool:
    def __init__(self, connect: Connect, authority: str) -> None:
        self._connect, self._authority = connect, authority
        self._idle: list[Idle] = []
        self._is_closed = self._keeps_after_streams = False

    async def take(self) -> ResponseHandler:
        """Raises OSError, and then nothing has been sent."""
        now = time.monotonic()
        self._keeps_after_streams = self._keeps_after_streams or any(
            one.streamed and now - one.since > PROBATION and one.connection.is_connected()
            for one in self._idle
        )
        while self._idle and now - self._idle[0].since > KEEP_ALIVE:
            self._idle.pop(0).connection.close()
        for place in reversed(range(len(self._idle))):
            if self._keeps_after_streams or not self._idle[place].streamed:
                connection = self._idle.pop(place).connection
                if connection.is_connected() and not connection.should_close:
                    return connection
                connection.close()
        loop = asyncio.get_running_loop()
        return (await self._connect(lambda: ResponseHandler(loop)))[1]

    def send(
        self,
        connection: ResponseHandler,
        line: str,
        headers: Iterable[tuple[str, str]],
        body: bytes = b"",
        silence: float | None = None,
    ) -> None:
        """A read raises SocketTimeoutError after `silence` seconds without a byte."""
        own = [f"Host: {self._authority}", "Accept-Encoding: identity", f"Content-Length: {len(body)}"]
        head = head_of([f"{line} HTTP/1.1", *own, *[f"{name}: {value}" for name, value in headers]])
        connection.set_response_params(read_until_eof=True, read_timeout=silence)
        if connection.transport:
            connection.transport.write(head + body)
            connection.start_timeout()

    def give_back(
        self, connection: ResponseHandler, content: StreamReader | None, streamed: bool = False
    ) -> None:
        """One whose answer is unfinished is cut, which is what makes an engine stop generating."""
        transport = connection.transport
        is_clean = content and content.at_eof() and transport and not transport.get_write_buffer_size()
        if is_clean and not connection.should_close and not self._is_closed:
            self._idle.append(Idle(connection, time.monotonic(), streamed))
        elif transport:
            transport.abort()

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().connection.close()


def head_of(lines: list[str]) -> bytes:
    """aiohttp lets no line break in from a client, and this does not count on that."""
    if "\r" in (text := "".join(lines)) or "\n" in text or "\0" in text:
        raise Refusal(400, "invalid_header", "the URL or a header has a line break or a NUL in it")
    return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")


async def read_head(connection: ResponseHandler) -> tuple[RawResponseMessage, StreamReader]:
    while True:
        head, content = await connection.read()
        if head.code >= 200:
            return head, content

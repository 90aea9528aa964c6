"""HTTP to one server, on aiohttp's protocol and parser. Its client on top would double what a request costs."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from aiohttp import StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import RawResponseMessage

# Servers close an idle connection after 5 s, and a request that meets that cannot be sent again.
KEEP_ALIVE = 2.0
# Some close one right after a stream, without having said so.
REST_AFTER_STREAM = 0.02

Connect = Callable[[Callable[[], ResponseHandler]], Awaitable[tuple[object, ResponseHandler]]]


class Idle(NamedTuple):
    connection: ResponseHandler
    usable_from: float


class Pool:
    def __init__(self, connect: Connect, authority: str) -> None:
        self._connect, self._authority = connect, authority
        self._idle: list[Idle] = []
        self._is_closed = False

    async def take(self) -> ResponseHandler:
        """Raises OSError, and then nothing has been sent."""
        now = time.monotonic()
        while self._idle and now - self._idle[0].usable_from > KEEP_ALIVE:
            self._idle.pop(0).connection.close()
        for place in reversed(range(len(self._idle))):
            if self._idle[place].usable_from <= now:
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
        fields = "".join([f"{name}: {value}\r\n" for name, value in headers])
        own = f"Host: {self._authority}\r\nAccept-Encoding: identity\r\nContent-Length: {len(body)}\r\n"
        connection.set_response_params(read_until_eof=True, read_timeout=silence)
        if connection.transport:
            connection.transport.write(
                f"{line} HTTP/1.1\r\n{own}{fields}\r\n".encode(errors="surrogateescape") + body
            )
            connection.start_timeout()

    def give_back(self, connection: ResponseHandler, content: StreamReader | None, rest: float = 0.0) -> None:
        """One whose answer is unfinished is cut, which is what makes an engine stop generating."""
        transport = connection.transport
        is_clean = content and content.at_eof() and transport and not transport.get_write_buffer_size()
        if is_clean and not connection.should_close and not self._is_closed:
            self._idle.append(Idle(connection, time.monotonic() + rest))
        elif transport:
            transport.abort()

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().connection.close()


async def read_head(connection: ResponseHandler) -> tuple[RawResponseMessage, StreamReader]:
    while True:
        head, content = await connection.read()
        if head.code >= 200:
            return head, content

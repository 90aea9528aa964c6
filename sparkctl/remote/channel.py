"""One running agent: requests out, and replies back in whatever order they finish."""

import asyncio
import contextlib
import itertools
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol

import asyncssh

from sparkctl.remote import bundle
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.request import Reply, Request

BROKEN = (OSError, asyncssh.Error)
NO_PYTHON = re.compile(r"python3.*(not found|no such file)|(not found|unknown command).*python3")


class Reader(Protocol):
    async def read(self, n: int, /) -> bytes: ...


class Channel:
    def __init__(
        self,
        write: Callable[[bytes], None],
        stdout: Reader,
        stderr: Reader,
        close: Callable[[], None],
        wait_closed: Callable[[], Awaitable[object]],
    ) -> None:
        self._write, self._close, self.wait_closed = write, close, wait_closed
        self._lines = _lines(stdout)
        self._complaint = asyncio.create_task(_last_line(stderr))
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[dict[str, Any] | None]] = {}
        self._listening: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return self._listening is not None and not self._listening.done()

    async def start_agent(self) -> None:
        self._send(bundle.bootstrap_line())
        printed = b""
        async for line in self._lines:
            printed = line.strip() or printed
            if line == bundle.SEND:
                self._send(bundle.archive())
            elif line == bundle.READY:
                self._listening = asyncio.create_task(self._listen())
                return
            elif line.startswith(bundle.REFUSE):
                raise Unreachable(line.removeprefix(bundle.REFUSE).decode(errors="replace"))
        complaint = await self._complaint
        if NO_PYTHON.search(complaint.lower()):
            remedy = "install it with `sudo apt install python3`"
            raise Unreachable(f"python3 is missing there ({complaint}); {remedy}")
        said = complaint or printed.decode(errors="replace")[:300] or "the connection closed"
        raise Unreachable(f"sparkctl's agent did not start on the node: {said}")

    async def call(self, line: bytes) -> Any:
        """Runs a `bundle.call_line` in place of an agent."""
        self._send(line)
        async for printed in self._lines:
            if printed.startswith(bundle.RESULT):
                return json.loads(printed.removeprefix(bundle.RESULT))
        raise AgentError(await self._complaint or "the connection closed")

    async def ask(self, request: Request[Reply]) -> Reply:
        number = next(self._numbers)
        answered = self._waiting[number] = asyncio.get_running_loop().create_future()
        message = {"id": number, "ask": type(request).__name__, "with": encode(request)}
        try:
            self._send(json.dumps(message).encode() + b"\n")
            answer = await answered if self.is_open else None
        finally:
            del self._waiting[number]
        if answer is None:
            raise Unreachable("the connection was lost")
        if "error" in answer:
            raise AgentError(answer["error"])
        return decode(request.reply_type(), answer["reply"])

    def close(self) -> None:
        with contextlib.suppress(*BROKEN):
            self._close()
        if self._listening:
            self._listening.cancel()

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(*BROKEN):  # the reader sees the end, and knows why
            self._write(data)

    async def _listen(self) -> None:
        try:
            async for line in self._lines:
                with contextlib.suppress(ValueError, KeyError, TypeError, asyncio.InvalidStateError):
                    answer = json.loads(line)
                    self._waiting[answer["id"]].set_result(answer)
        finally:
            for waiting in self._waiting.values():
                if not waiting.done():
                    waiting.set_result(None)


async def _lines(reader: Reader) -> AsyncIterator[bytes]:
    """Yield lines of any length, which the readers' own `readline` does not."""
    rest = b""
    with contextlib.suppress(*BROKEN):
        while data := await reader.read(2**18):
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                yield line


async def _last_line(reader: Reader) -> str:
    last = b""
    async for line in _lines(reader):
        last = line.strip() or last
    return last.decode(errors="replace")[:300]

"""Reads a request's body, within limits on its size, its shape and its pace."""

import asyncio
import codecs
import contextlib
import itertools
from collections.abc import Callable, Iterator

from aiohttp import web

from sparkctl.gateway.apis import InvalidJson, Refusal
from sparkctl.gateway.fields import Fields
from sparkctl.units import MIB

# Above Flare's own 32 MiB, so that the gateway refuses nothing that an engine would take.
MAX_BODY_BYTES = 48 * MIB
MAX_TOTAL_BYTES = 4 * MAX_BODY_BYTES
MAX_DEPTH = 128
MAX_FIELDS = 1000
# Parsed, `[[],[],...]` takes twenty times its size. A prompt of a million token ids is well within this.
MAX_VALUES = 2_000_000
CONTAINER_WEIGHT = 4
READ_TIMEOUT = 10.0
MIN_BYTES_PER_SECOND = 8 * 1024
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'",:[]{}'))
_DEPTH_CHANGE = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))


class BodyBudget:
    """The memory that the bodies of all waiting requests share."""

    def __init__(self) -> None:
        self._total = 0

    @contextlib.contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Yield a function by which one request sets how many bytes it holds."""
        held = 0

        def reserve(size: int) -> None:
            nonlocal held
            if (total := self._total + size - held) > MAX_TOTAL_BYTES:
                message = (
                    f"the gateway already holds {MAX_TOTAL_BYTES // MIB} MiB of "
                    "other requests; try again in a moment"
                )
                raise Refusal(503, "gateway_full", message, retry_after=5)
            self._total, held = total, size

        try:
            yield reserve
        finally:
            reserve(0)


async def read_body(request: web.BaseRequest, reserve: Callable[[int], None]) -> bytes:
    too_large = Refusal(413, "request_too_large", f"the body is larger than {MAX_BODY_BYTES // MIB} MiB")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    # Answered only here, so that a client which is refused for its key or its size uploads nothing.
    waits = request.headers.get("Expect", "").lower() == "100-continue" and request.version == (1, 1)
    if waits and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    now = asyncio.get_running_loop().time
    began, size, chunks = now(), 0, []
    while not request.content.at_eof():
        try:
            async with asyncio.timeout_at(min(now(), began + size / MIN_BYTES_PER_SECOND) + READ_TIMEOUT):
                chunks.append(await request.content.readany())
        except TimeoutError:
            pace = (
                f"it paused for {READ_TIMEOUT:g}s, or came at less than {MIN_BYTES_PER_SECOND // 1024} KiB/s"
            )
            raise Refusal(408, "request_timeout", f"the body came too slowly: {pace}") from None
        except ConnectionError:
            raise
        except Exception:  # aiohttp documents no class for what its parser and decompressor raise
            message = "the body is cut short, or not encoded as its headers say"
            raise Refusal(400, "invalid_body", message) from None
        if (size := size + len(chunks[-1])) > MAX_BODY_BYTES:
            raise too_large
        reserve(size)
    return b"".join(chunks)


def parse_json(data: bytes) -> Fields:
    marks = _punctuation(data)
    if marks.count(b",") + CONTAINER_WEIGHT * sum(map(marks.count, b":[{")) > MAX_VALUES:
        raise Refusal(413, "request_too_large", "the body has too many JSON values")
    try:
        if not data.isascii():
            all(codecs.iterdecode((data[start : start + MIB] for start in range(0, len(data), MIB)), "utf-8"))
        fields = Fields.parse(data)
        if (
            max(itertools.accumulate(_DEPTH_CHANGE[mark] for mark in marks.translate(None, b'",:')))
            > MAX_DEPTH
        ):
            raise RecursionError
    except RecursionError:
        raise InvalidJson(f"it is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise InvalidJson("it is not UTF-8" if isinstance(error, UnicodeError) else str(error)) from None
    if len(fields.values) > MAX_FIELDS:
        raise InvalidJson(f"it has more than {MAX_FIELDS} fields")
    return fields


def _punctuation(data: bytes) -> bytes:
    """Return the commas, colons and brackets outside strings. Those inside may be a prompt full of code."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_PUNCTUATION)
    return b"".join(marks.replace(b'""', b"").split(b'"', MAX_VALUES)[::2])

"""Reads a request's body, within limits on its size, its shape and its pace."""

import asyncio
import codecs
import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from sparkctl.gateway.apis import Refusal
from sparkctl.gateway.fields import Fields
from sparkctl.gateway.form import Form
from sparkctl.units import MIB

MAX_BODY_BYTES = 48 * MIB
"""Above Flare's own 32 MiB, so that the gateway refuses nothing that an engine would take."""
ALL_BODIES = 4 * MAX_BODY_BYTES
DEEPEST = 128
# Parsed, `[[],[],...]` takes twenty times its size. A prompt of a million token ids is well within this.
MAX_VALUES = 2_000_000
CONTAINER_WEIGHT = 4
SILENCE = 10.0
SLOWEST_RATE = 8 * 1024
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",:[{'))


class Room:
    """The memory that the bodies of all waiting requests share."""

    def __init__(self) -> None:
        self._shares: dict[object, int] = {}

    @contextlib.contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that says how much a request holds now."""

        def hold(size: int) -> None:
            if (
                size > self._shares[hold]
                and size + sum(self._shares.values()) - self._shares[hold] > ALL_BODIES
            ):
                message = f"the gateway already holds {ALL_BODIES // MIB} MiB of other requests"
                raise Refusal(503, "gateway_full", message, retry_after=5)
            self._shares[hold] = size

        self._shares[hold] = 0
        try:
            yield hold
        finally:
            del self._shares[hold]


async def read_body(request: web.BaseRequest, hold: Callable[[int], None]) -> bytes:
    too_large = Refusal(413, "request_too_large", f"the body is larger than {MAX_BODY_BYTES // MIB} MiB")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise too_large
    if request.headers.get("Expect", "").lower() == "100-continue" and request.version == HttpVersion11:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    now = asyncio.get_running_loop().time
    began, size, chunks = now(), 0, []
    try:
        async with asyncio.timeout(None) as deadline:
            while not request.content.at_eof():
                if not request.content.is_eof():
                    deadline.reschedule(min(now(), began + size / SLOWEST_RATE) + SILENCE)
                chunks.append(await request.content.readany())
                if (size := size + len(chunks[-1])) > MAX_BODY_BYTES:
                    raise too_large
                hold(size)
    except TimeoutError:
        pace = f"it paused for {SILENCE:g}s, or came at less than {SLOWEST_RATE // 1024} KiB/s"
        raise Refusal(408, "request_timeout", f"the body came too slowly: {pace}") from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise Refusal(
            400, "invalid_body", "the body is cut short, or not encoded as its headers say"
        ) from None
    return b"".join(chunks)


def parse(data: bytes) -> Fields:
    if _has_too_many_values(data):
        raise Refusal(413, "request_too_large", "the body has too many JSON values")
    try:
        if not data.isascii():
            pieces = (data[start : start + MIB] for start in range(0, len(data), MIB))
            all(codecs.iterdecode(pieces, "utf-8"))
        return Fields(data, _scan)
    except RecursionError:
        reason = f"it is nested more than {DEEPEST} deep"
    except UnicodeDecodeError:
        reason = "it is not UTF-8"
    except json.JSONDecodeError as error:
        reason = f"{error.msg.removesuffix(' at').lower()} at byte {error.pos}"
    except ValueError as error:
        reason = str(error)
    raise Refusal(400, "invalid_json", f"the body is not a JSON object that can be used: {reason}")


def parse_form(data: bytes, boundary: bytes) -> Form:
    try:
        return Form(data, boundary)
    except ValueError as error:
        raise Refusal(400, "invalid_form", f"the body is not a multipart form: {error}") from None


def _no_such_value(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


_STRICT = json.JSONDecoder(parse_constant=_no_such_value)


def _scan(text: str, position: int) -> tuple[object, int]:
    value, end = _STRICT.raw_decode(text, position)
    if end - position < 2 * DEEPEST:
        return value, end
    level: list[Any] = [value]
    for _ in range(DEEPEST):
        if not (containers := [item for item in level if isinstance(item, dict | list)]):
            return value, end
        level = [item for one in containers for item in (one.values() if isinstance(one, dict) else one)]
    raise RecursionError


def _has_too_many_values(data: bytes) -> bool:
    """Counted before anything is built, and outside strings, since a prompt may be full of code."""

    def weight(marks: bytes) -> int:
        return marks.count(b",") + CONTAINER_WEIGHT * sum(map(marks.count, b":[{"))

    if len(data) * CONTAINER_WEIGHT <= MAX_VALUES or weight(data) <= MAX_VALUES:
        return False
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    return marks.count(b'"') > MAX_VALUES or weight(b"".join(marks.split(b'"')[::2])) > MAX_VALUES

"""Serves the API over HTTP on the Unix socket. A reply is one line of JSON, and a stream is many."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

import sparkctl
from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.api.routes import HEARTBEAT_HEADER, HEARTBEAT_INTERVAL, PREFIX, ROUTES, VERSION_HEADER
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http import released, validation
from sparkctl.daemon.http.dispatch import replies
from sparkctl.daemon.http.released import answer
from sparkctl.daemon.http.route import Stream
from sparkctl.documents import Document
from sparkctl.tasks import in_background
from sparkctl.units import MIB, show_amount

# A job's 16 MiB of lines grow six times if JSON has to escape every character.
MAX_BODY_BYTES = 128 * MIB
MIN_HEARTBEAT_INTERVAL = 0.05


def build_app(daemon: Daemon) -> web.Application:
    app = web.Application(middlewares=[errors_as_json], client_max_size=MAX_BODY_BYTES)
    for name, route in ROUTES.items():
        app.router.add_route(route.method, PREFIX + route.path, functools.partial(_serve, daemon, name))
    for name in released.NAMES:
        app.router.add_post(f"/v1/{name}", functools.partial(_serve_released, daemon, name))
    return app


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    headers = {}
    try:
        return await handler(request)
    except ApiError as error:
        failure = error
    except web.HTTPNotFound:
        failure = _other_version(request) or ApiError(ErrorCode.NO_ROUTE, f"there is no route {request.path}")
    except web.HTTPMethodNotAllowed as error:
        headers["Allow"] = error.headers["Allow"]
        message = f"{request.path} takes {headers['Allow']}, and not {request.method}"
        failure = _other_version(request) or ApiError(ErrorCode.WRONG_METHOD, message)
    except web.HTTPRequestEntityTooLarge:
        failure = ApiError(
            ErrorCode.TOO_LARGE, f"the request is larger than {show_amount(request.client_max_size)}"
        )
    return _json_response(failure.to_document(), failure.status, failure.headers | headers)


async def _serve(daemon: Daemon, name: str, request: web.Request) -> web.StreamResponse:
    return await respond(name, request, replies(daemon, name, await read_request(name, request)))


async def read_request(name: str, request: web.Request) -> Any:
    """Return the route's request as its type, or refuse it."""
    method = ROUTES[name].method
    if error := _other_version(request):
        raise error
    if method == "GET":
        asked = validation.from_text(name, [*request.match_info.items(), *request.query.items()])
    elif request.query:
        raise ApiError(ErrorCode.INVALID_REQUEST, f"a {method} takes its keys in a JSON body, not in a query")
    else:
        body = validation.parse_body(await request.read())
        asked = validation.from_json(name, body, request.match_info.items())
    return asked


async def respond(name: str, request: web.Request, lines: Stream) -> web.StreamResponse:
    if ROUTES[name].is_stream:
        return await _stream(request, lines)
    async with in_background(_heartbeats(request, functools.partial(_say_continue, request))):
        [reply] = [one async for one in lines]
    return _json_response(reply, ROUTES[name].status, {})


async def _serve_released(daemon: Daemon, name: str, request: web.Request) -> web.StreamResponse:
    if name not in released.HANDSHAKE and (error := _other_version(request)):
        raise error
    return await _stream(request, answer(daemon, name, validation.parse_body(await request.read())))


def _other_version(request: web.Request) -> ApiError | None:
    if (wanted := request.headers.get(VERSION_HEADER, sparkctl.__version__)) == sparkctl.__version__:
        return None
    return ApiError(
        ErrorCode.OTHER_VERSION, f"the daemon is sparkctl {sparkctl.__version__}, and not {wanted}"
    )


async def _stream(request: web.Request, lines: Stream) -> web.StreamResponse:
    """The head waits for the first line or heartbeat, so that a stream that fails at once has an HTTP status."""
    response = web.StreamResponse(headers={"Content-Type": "application/jsonl"})

    async def write(data: bytes) -> None:
        await response.prepare(request)
        await response.write(data)

    with contextlib.suppress(ConnectionError):
        try:
            async with in_background(_heartbeats(request, lambda: write(b" "))), contextlib.aclosing(lines):
                async for line in lines:
                    await write(_json_line(line))
        except ApiError as error:
            if not response.prepared:
                raise
            await write(_json_line({"error": error.to_document()}))
    return response


async def _heartbeats(request: web.Request, send: Callable[[], Awaitable[None]]) -> None:
    """Let the client tell slow work from a frozen daemon."""
    interval = HEARTBEAT_INTERVAL
    with contextlib.suppress(KeyError, ValueError):
        interval = max(MIN_HEARTBEAT_INTERVAL, float(request.headers[HEARTBEAT_HEADER]))
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(interval)
            await send()


async def _say_continue(request: web.Request) -> None:
    """An interim response keeps the status open, which a space before the body would not."""
    if HEARTBEAT_HEADER in request.headers and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _json_response(document: Document, status: int, headers: dict[str, str]) -> web.Response:
    return web.Response(
        body=_json_line(document), status=status, headers=headers, content_type="application/json"
    )


def _json_line(document: Document) -> bytes:
    return json.dumps(document).encode() + b"\n"

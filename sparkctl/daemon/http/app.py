"""HTTP on the daemon's socket. Each route is a POST whose answer is JSON lines."""

import contextlib
import json
import traceback

from aiohttp import web

import sparkctl
from sparkctl.daemon.http import ROUTES, handshake
from sparkctl.daemon.http.route import Body, Daemon, Route, Stream
from sparkctl.errors import Exit, SparkctlError


async def handle(daemon: Daemon, request: web.BaseRequest) -> web.StreamResponse:
    name = request.path.removeprefix("/v1/")
    if name not in ROUTES or request.method != "POST":
        raise web.HTTPNotFound
    version = request.headers.get("Sparkctl-Version", sparkctl.__version__)
    if version != sparkctl.__version__ and name not in handshake.ROUTES:
        raise web.HTTPConflict
    body = json.loads(await request.content.read())
    # The daemon outlives the login that started it, and that login's SSH agent.
    access = daemon.context.fleet.access
    access.agent_socket = body.get("agent_socket") or access.agent_socket
    response = web.StreamResponse(headers={"Content-Type": "application/jsonl"})
    await response.prepare(request)
    with contextlib.suppress(ConnectionError):
        async with contextlib.aclosing(_guarded(daemon, ROUTES[name], body)) as messages:
            async for message in messages:
                await response.write(json.dumps(message).encode() + b"\n")
    return response


async def _guarded(daemon: Daemon, route: Route, body: Body) -> Stream:
    try:
        async with contextlib.aclosing(route(daemon, body)) as messages:
            async for message in messages:
                yield message
    except SparkctlError as error:
        yield {"error": str(error), "exit": error.exit}
    except Exception as error:  # the client must hear of a bug too
        reason = daemon.context.report_trouble("the daemon failed", error)
        yield {"error": reason, "exit": Exit.FAILED, "traceback": traceback.format_exc()}

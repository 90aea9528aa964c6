"""Serves the routes on the daemon's socket. Each is a POST whose answer is JSON lines."""

import contextlib
import functools
import json
import traceback

from aiohttp import web

import sparkctl
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http import handshake, hosts, measurements, operations, releases, status
from sparkctl.daemon.http.route import Stream
from sparkctl.documents import Document
from sparkctl.errors import Exit, SparkctlError

SUBJECTS = (operations, status, releases, hosts, measurements, handshake)
ROUTES = {name: route for subject in SUBJECTS for name, route in subject.ROUTES.items()}


def build_app(daemon: Daemon) -> web.Application:
    app = web.Application()
    app.add_routes(web.post(f"/v1/{name}", functools.partial(_handle, daemon, name)) for name in ROUTES)
    return app


async def _handle(daemon: Daemon, name: str, request: web.Request) -> web.StreamResponse:
    version = request.headers.get("Sparkctl-Version", sparkctl.__version__)
    if version != sparkctl.__version__ and name not in handshake.ROUTES:
        raise web.HTTPConflict
    body = json.loads(await request.content.read())
    # The daemon outlives the login that started it, and that login's SSH agent.
    access = daemon.context.nodes.access
    access.agent_socket = body.get("agent_socket") or access.agent_socket
    response = web.StreamResponse(headers={"Content-Type": "application/jsonl"})
    await response.prepare(request)
    with contextlib.suppress(ConnectionError):
        async with contextlib.aclosing(answer(daemon, name, body)) as messages:
            async for message in messages:
                await response.write(json.dumps(message).encode() + b"\n")
    return response


async def answer(daemon: Daemon, name: str, body: Document) -> Stream:
    """Yield a route's messages. An error becomes the last message."""
    try:
        async with contextlib.aclosing(ROUTES[name](daemon, body)) as messages:
            async for message in messages:
                yield message
    except SparkctlError as error:
        yield {"error": str(error), "exit": error.exit}
    except Exception as error:  # the client must hear of a bug too
        reason = daemon.context.problems.report_error("the daemon failed", error)
        yield {"error": reason, "exit": Exit.FAILED, "traceback": traceback.format_exc()}

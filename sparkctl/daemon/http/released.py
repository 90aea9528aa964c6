"""Keeps the routes of sparkctl 0.1, `POST /v1/NAME`, working on the API's handlers.

Each answers with JSON lines, of which the last has `exit`, and `result` or `error`.
"""

import contextlib

from sparkctl.api.daemon import AgentOffer
from sparkctl.api.errors import ApiError
from sparkctl.api.routes import ROUTES
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http import handshake, hosts, measurements, operations, validation
from sparkctl.daemon.http.dispatch import as_api_errors, replies
from sparkctl.daemon.http.route import Stream, done
from sparkctl.documents import Document
from sparkctl.views.problems import with_problems
from sparkctl.wire.codec import encode

# A client of any version asks these two before it replaces a daemon, so they never change.
HANDSHAKE = ("about", "stop")
SAME_NAME = "status events logs releases release diff mark pause notify collect boots execute"
API_NAMES = {name: name for name in (*HANDSHAKE, *SAME_NAME.split())} | {"top": "snapshot"}
STREAMS = {
    name: route
    for name, route in (operations.ROUTES | measurements.ROUTES | hosts.ROUTES).items()
    if name not in API_NAMES
}
NAMES = (*API_NAMES, *STREAMS)


async def answer(daemon: Daemon, name: str, body: Document) -> Stream:
    """Yield a route's messages. An error becomes the last message."""
    try:
        with as_api_errors(daemon):
            await _offer_agent(daemon, name, body.get("agent_socket"))
            work = STREAMS[name](daemon, body) if name in STREAMS else _forward(daemon, API_NAMES[name], body)
            async with contextlib.aclosing(work) as messages:
                async for message in messages:
                    if (
                        name in STREAMS
                        and "notes" in (result := message.get("result") or {})
                        and "nodes" in result
                    ):
                        message = message | {
                            "result": encode(with_problems(result, daemon.context.store.clock.wall()))
                        }
                    yield message
    except ApiError as error:
        traceback = {"traceback": error.traceback} if error.traceback else {}
        yield {"error": error.message, "exit": error.exit, **traceback}


async def _offer_agent(daemon: Daemon, name: str, socket: object) -> None:
    is_read = name in API_NAMES and ROUTES[API_NAMES[name]].method == "GET"
    if isinstance(socket, str) and not is_read and name not in HANDSHAKE:
        await handshake.offer_ssh_agent(daemon, AgentOffer(socket))


async def _forward(daemon: Daemon, name: str, body: Document) -> Stream:
    name = f"follow_{name}" if body.get("follow") and f"follow_{name}" in ROUTES else name
    fields = {key: value for key, value in body.items() if key in validation.field_types(name)}
    async with contextlib.aclosing(replies(daemon, name, validation.from_json(name, fields))) as answers:
        async for reply in answers:
            yield reply if ROUTES[name].is_stream else done(reply, ROUTES[name].exit_code(reply))

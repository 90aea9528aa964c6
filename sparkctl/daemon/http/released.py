"""Keeps the routes of sparkctl 0.1, `POST /v1/NAME`, working on the API's handlers.

Each answers with JSON lines, of which the last has `exit`, and `result` or `error`.
"""

import contextlib

from sparkctl.api.errors import ApiError
from sparkctl.api.requests import REQUESTS
from sparkctl.api.routes import ROUTES
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http import validation
from sparkctl.daemon.http.dispatch import replies
from sparkctl.daemon.http.route import Stream
from sparkctl.documents import Document
from sparkctl.errors import Exit
from sparkctl.states import Outcome

# A client of any version asks these two before it replaces a daemon, so they never change.
HANDSHAKE = ("about", "stop")
NAMES = (
    *HANDSHAKE,
    *("up", "down", "restart", "rollback", "run", "cancel", "pause", "dry-run", "test", "bench"),
    *("status", "top", "notify", "logs", "events", "releases", "release", "mark", "diff"),
    *("preflight", "collect", "execute", "boots"),
)


async def answer(daemon: Daemon, old_name: str, body: Document) -> Stream:
    """Yield a route's messages. An error becomes the last message."""
    name, agent = _api_name(old_name, body), body.get("agent_socket")
    try:
        if agent and ROUTES[name].method != "GET" and name not in HANDSHAKE:
            await _call(daemon, "offer_ssh_agent", {"socket": agent})
        async with contextlib.aclosing(_messages(daemon, name, body)) as messages:
            async for message in messages:
                yield message
    except ApiError as error:
        traceback = {"traceback": error.traceback} if error.traceback else {}
        yield {"error": error.message, "exit": error.exit, **traceback}


def _api_name(name: str, body: Document) -> str:
    return {
        "top": "snapshot",
        "dry-run": "dry_run_rollback" if body.get("kind") == "rollback" else "dry_run_up",
        "cancel": "cancel" if body.get("id") else "cancel_running",
        "preflight": "bandwidth" if body.get("bandwidth") else name,
        "logs": "follow_logs" if body.get("follow") else name,
        "events": "follow_events" if body.get("follow") else name,
    }.get(name, name)


async def _messages(daemon: Daemon, name: str, body: Document) -> Stream:
    is_cancel = name in ("cancel", "cancel_running")
    if is_cancel or name in REQUESTS:
        name, fields = "progress", await _call(daemon, name, body)
    elif ROUTES[name].is_stream:
        fields = body
    else:
        yield {"result": (reply := await _call(daemon, name, body)), "exit": ROUTES[name].exit_code(reply)}
        return
    async with contextlib.aclosing(_forward(daemon, name, fields)) as messages:
        async for message in messages:
            if "accepted" in message and name == "progress" and not body.get("wait", True):
                yield {"result": await _call(daemon, "status", {}) | {"id": fields["id"]}, "exit": Exit.OK}
                return
            if is_cancel and message.get("outcome") == Outcome.CANCELLED:
                unchanged = await _call(daemon, "status", {}) | {"changed": False}
                message = {"result": message.get("result", unchanged), "exit": Exit.OK}
            yield message


async def _call(daemon: Daemon, name: str, body: Document) -> Document:
    [reply] = [one async for one in _forward(daemon, name, body)]
    return reply


def _forward(daemon: Daemon, name: str, body: Document) -> Stream:
    options = body["options"] if isinstance(body.get("options"), dict) else {}
    given, known = {"seconds": body.get("for"), **body, **options}, validation.field_types(name)
    fields = {key: value for key, value in given.items() if key in known and value is not None}
    return replies(daemon, name, validation.from_json(name, fields))

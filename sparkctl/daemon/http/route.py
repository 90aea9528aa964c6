"""What a route is: a request's body in, and messages out, of which the last carries the exit code."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, NamedTuple

from sparkctl.cluster.context import Context
from sparkctl.control.reconciler import Reconciler
from sparkctl.control.running_operation import Message
from sparkctl.errors import Exit


class Daemon(NamedTuple):
    context: Context
    reconciler: Reconciler
    shut_down: Callable[[], None]


Body = dict[str, Any]
Stream = AsyncGenerator[Message, None]
Route = Callable[[Daemon, Body], Stream]


def done(result: object, code: Exit = Exit.OK) -> Message:
    return {"result": result, "exit": code}

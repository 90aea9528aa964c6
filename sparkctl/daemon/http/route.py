"""A route takes a request's body and yields messages, of which the last carries the exit code."""

from collections.abc import AsyncGenerator, Callable

from sparkctl.daemon.assembly import Daemon
from sparkctl.documents import Document
from sparkctl.errors import Exit

Stream = AsyncGenerator[Document, None]
Route = Callable[[Daemon, Document], Stream]


def done(result: object, code: Exit = Exit.OK) -> Document:
    return {"result": result, "exit": code}

"""What the handlers of every resource share."""

from collections.abc import AsyncGenerator, Callable
from typing import Any

from sparkctl.daemon.assembly import Daemon
from sparkctl.documents import Document
from sparkctl.errors import Exit

Stream = AsyncGenerator[Document, None]
Handler = Callable[..., Any]
Route = Callable[[Daemon, Document], Stream]


def done(result: object, code: Exit = Exit.OK) -> Document:
    return {"result": result, "exit": code}

"""What the handlers of every resource share."""

from collections.abc import AsyncGenerator, Callable
from typing import Any

from sparkctl.documents import Document

Stream = AsyncGenerator[Document, None]
Handler = Callable[..., Any]

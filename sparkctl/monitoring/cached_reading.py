"""A reading that is taken only when someone asks for it, and never twice at once."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from sparkctl.clock import monotonic

T = TypeVar("T")

# A first look waits this long. One that follows another has the last value to fall back on for as long again,
# and so a slow source does not hold up a live view.
TIMEOUT = 5.0
TIMEOUT_IF_RECENT = 0.5


class CachedReading(Generic[T]):
    """A shared reading. `take` gets the last value, and `keeps` says for how many seconds a value is reused."""

    def __init__(
        self, take: Callable[[T | None], Coroutine[Any, Any, T | None]], keeps: Callable[[T], float]
    ) -> None:
        self._take, self._keeps = take, keeps
        self._value: T | None = None
        self._task: asyncio.Task[None] | None = None
        self._began = self._good_until = -math.inf

    async def get(self) -> T | None:
        """Return the reading, or None if there is no fresh one. An old one is never passed off as new."""
        if self._task is None and monotonic() >= self._good_until:
            self._began, self._task = monotonic(), asyncio.create_task(self._refresh())
        if self._task:
            timeout = TIMEOUT_IF_RECENT if self._is_recent() else TIMEOUT
            await asyncio.wait([self._task], timeout=max(0, self._began + timeout - monotonic()))
        return self._value if self._is_recent() else None

    def _is_recent(self) -> bool:
        return monotonic() < self._good_until + TIMEOUT

    async def _refresh(self) -> None:
        try:
            self._value = await self._take(self._value)
            self._good_until = monotonic() + (0 if self._value is None else self._keeps(self._value))
        finally:
            self._task = None

"""Lets many clients share a reading that may be a little old."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from sparkctl.clock import monotonic

T = TypeVar("T")


class RecentReading(Generic[T]):
    """A reading is given out again for `seconds`, unless `changes` has given another value since it began."""

    def __init__(self, seconds: float, changes: Callable[[], object]) -> None:
        self._seconds, self._changes = seconds, changes
        self._task: asyncio.Task[T] | None = None
        self._began, self._taken_for = -math.inf, changes()

    async def get(self, take: Callable[[], Coroutine[Any, Any, T]]) -> T:
        is_old = monotonic() - self._began >= self._seconds or self._changes() != self._taken_for
        if self._task is None or (is_old and self._task.done()):
            self._task, self._began, self._taken_for = (
                asyncio.create_task(take()),
                monotonic(),
                self._changes(),
            )
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._task)

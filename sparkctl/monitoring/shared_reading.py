"""Lets many clients that poll share one reading, without giving any of them an old one."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from sparkctl.clock import monotonic

T = TypeVar("T")

# Just under the second at which clients poll, so that none of them falls behind.
INTERVAL = 0.9
CROWD = 3
# Only a short wait can tell several clients from one that asks in a loop, so every few quick readings have one.
QUICK_IN_A_ROW = 5
WAIT_FOR_OTHERS = 0.15


class SharedReading(Generic[T]):
    """Each caller gets a reading that began after it asked. A crowd waits for one, taken about once a second."""

    def __init__(self) -> None:
        self._next: asyncio.Task[T] | None = None
        self._callers = self._quick = 0
        self._last_began, self._was_crowded = -math.inf, False

    async def get(self, take: Callable[[], Awaitable[T]]) -> T:
        if self._next is None:
            self._next = asyncio.create_task(self._take_when_due(take))
            self._next.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._callers += 1
        return await asyncio.shield(self._next)

    async def _take_when_due(self, take: Callable[[], Awaitable[T]]) -> T:
        due = self._last_began + INTERVAL
        self._quick = self._quick + 1 if monotonic() < due else 0
        if self._was_crowded or (self._quick and self._quick % QUICK_IN_A_ROW == 0):
            await asyncio.sleep(WAIT_FOR_OTHERS)
            if self._was_crowded or self._callers > 1:
                await asyncio.sleep(due - monotonic())
        self._last_began, self._was_crowded = monotonic(), self._callers >= CROWD
        self._next, self._callers = None, 0
        return await take()

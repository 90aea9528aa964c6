"""Helpers for asyncio: tasks that never outlive their caller, waiting for a change, and polling."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import Any, TypeVar

from sparkctl.clock import monotonic

T = TypeVar("T")
# A sign may come just before the change itself, and many signs must not make a busy loop.
AFTER_A_SIGN = 0.05


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """All at once. The first failure ends the rest and is raised as itself."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await end(tasks)


async def end(tasks: Iterable[asyncio.Future[Any]]) -> None:
    ending = list(tasks)
    for task in ending:
        task.cancel()
    await asyncio.gather(*ending, return_exceptions=True)


@contextlib.asynccontextmanager
async def in_background(work: Awaitable[T]) -> AsyncIterator[asyncio.Future[T]]:
    """Run `work` beside a block, and cancel it if it has not finished when the block ends."""
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        await end([task])


class Changes:
    """Tells any number of tasks that something has changed."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def announce(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    def subscribe(self) -> asyncio.Event:
        """Return an event that the next change sets. Subscribe before looking, so that no change is missed."""
        return self._next


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> None:
    """Return when the event is set or the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()


async def poll(
    seconds: float = float("inf"), *, slowest: float = 1.0, sooner: asyncio.Event | None = None
) -> AsyncIterator[float]:
    """Yields the time waited so far: at once, then often, then less, and a last time at the deadline.

    Setting `sooner` cuts one pause short.
    """
    start = monotonic()
    while True:
        yield (waited := monotonic() - start)
        if waited >= seconds:
            return
        pause = min(slowest, 0.02 + waited / 20, seconds - waited)
        if sooner and pause > AFTER_A_SIGN:
            await wait_for_event(sooner, pause - AFTER_A_SIGN)
            sooner.clear()
            pause = AFTER_A_SIGN
        await asyncio.sleep(pause)

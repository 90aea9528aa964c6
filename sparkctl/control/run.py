"""An operation under way, and the progress that any number of clients may follow."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import Any, TypeVar

from sparkctl.control.world import World
from sparkctl.store.records import Options

T = TypeVar("T")
Message = dict[str, Any]


class Run:
    def __init__(self, world: World, kind: str, options: Options) -> None:
        self.world, self.kind, self.options = world, kind, options
        self.operation = 0
        self.changed_something = False
        self.finished = False
        self._began = time.monotonic()
        self._messages: list[Message] = []
        self._news = asyncio.Event()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def say(self, kind: str, message: str, *, node: str | None = None, workload: str | None = None) -> None:
        """Progress that is also an event."""
        self.world.record(kind, message, node=node, workload=workload)
        self.tell(kind, message, node=node, workload=workload)

    def tell(self, kind: str, message: str, *, node: str | None = None, workload: str | None = None) -> None:
        self.publish({"kind": kind, "node": node, "workload": workload, "message": message})

    def stage(self, workload: str, rank: int, node: str, stage: str) -> None:
        self.publish({"kind": "stage", "node": node, "workload": workload, "rank": rank, "message": stage})

    def publish(self, message: Message, *, last: bool = False) -> None:
        self._messages.append({**message, "elapsed": round(self.elapsed, 3)})
        self.finished = last
        self._news.set()
        self._news = asyncio.Event()

    async def follow(self) -> AsyncIterator[Message]:
        sent = 0
        while sent < len(self._messages) or not self.finished:
            if sent == len(self._messages):
                await self._news.wait()
                continue
            yield self._messages[sent]
            sent += 1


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

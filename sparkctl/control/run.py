"""An operation under way, and the progress that any number of clients may follow."""

import asyncio
import collections
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import Any, TypeVar

from sparkctl.control.world import World
from sparkctl.store.records import Options

T = TypeVar("T")
Message = dict[str, Any]
KEPT_MESSAGES = 2000


class Run:
    def __init__(self, world: World, kind: str, options: Options, *, automatic: bool = False) -> None:
        self.world, self.kind, self.options, self.automatic = world, kind, options, automatic
        self.operation = 0
        self.busy_nodes: set[str] = set()
        """Those that supervision must leave to it."""
        self.may_wait = automatic
        """Nobody is waiting for it, so a start that the nodes are not fit for is left to supervision."""
        self.known_problems: list[str] = []
        self.working_since: float | None = None
        self.finished_before = 0
        self.job_report: dict[str, Any] | None = None
        self.changed_something = False
        self.finished = False
        self._began = time.monotonic()
        self._messages: collections.deque[Message] = collections.deque(maxlen=KEPT_MESSAGES)
        self._published = 0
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
        self._published += 1
        self.finished = self.finished or last
        self._news.set()
        self._news = asyncio.Event()

    async def follow(self) -> AsyncIterator[Message]:
        """A client that falls far behind a job's output misses some of it."""
        sent = 0
        while sent < self._published or not self.finished:
            if sent == self._published:
                await self._news.wait()
                continue
            behind = min(self._published - sent, len(self._messages))
            sent = self._published - behind + 1
            yield self._messages[-behind]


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

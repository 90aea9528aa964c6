"""An operation under way, and the progress that any number of clients may follow."""

import asyncio
import collections
import time
from collections.abc import AsyncIterator
from typing import Any

from sparkctl.cluster.context import Context
from sparkctl.store.records import Options

Message = dict[str, Any]
# For a client that has fallen behind a job's output.
KEPT_TEXT = 16 * 2**20


class RunningOperation:
    def __init__(self, context: Context, kind: str, options: Options, *, automatic: bool = False) -> None:
        self.context, self.kind, self.options, self.automatic = context, kind, options, automatic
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
        self._messages: collections.deque[Message] = collections.deque()
        self._published = self._kept_text = 0
        self._news = asyncio.Event()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def record(
        self, kind: str, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        """Progress that is also an event."""
        self.context.record(kind, message, node=node, workload=workload)
        self.report(kind, message, node=node, workload=workload)

    def report(
        self, kind: str, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        self.publish({"kind": kind, "node": node, "workload": workload, "message": message})

    def stage(self, workload: str, rank: int, node: str, stage: str, **figures: object) -> None:
        where = {"node": node, "workload": workload, "rank": rank}
        self.publish({"kind": "stage", **where, "message": stage, **figures})

    def publish(self, message: Message, *, last: bool = False) -> None:
        self._messages.append({**message, "elapsed": round(self.elapsed, 3)})
        self._published += 1
        self._kept_text += _size(message)
        while self._kept_text > KEPT_TEXT and len(self._messages) > 1:
            self._kept_text -= _size(self._messages.popleft())
        self.finished = self.finished or last
        self._news.set()
        self._news = asyncio.Event()

    async def follow(self) -> AsyncIterator[Message]:
        sent = 0
        while sent < self._published or not self.finished:
            if (behind := self._published - sent) > len(self._messages):
                sent = self._published - len(self._messages)
                note = "some output came faster than it was read here; the node's logs have it"
                yield {"kind": "warning", "message": note, "elapsed": self.elapsed}
            elif behind:
                sent += 1
                yield self._messages[-behind]
            else:
                await self._news.wait()


def _size(message: Message) -> int:
    """Roughly, with what Python takes for each object."""
    return 500 + sum(60 + len(line) for line in message.get("lines", ()))

"""The messages of one piece of work, which any number of clients may follow."""

import collections
from collections.abc import AsyncIterator
from enum import StrEnum, auto

from sparkctl.clock import monotonic
from sparkctl.cluster.event_log import EventLog
from sparkctl.documents import Document
from sparkctl.event_kinds import EventKind
from sparkctl.tasks import Changes

# For a client that has fallen behind a job's output.
KEPT_TEXT = 16 * 2**20


class ProgressKind(StrEnum):
    """The kinds of message that are never stored as events."""

    ADMISSION = auto()
    ESTIMATE = auto()
    STAGE = auto()
    KEPT = auto()
    OUTPUT = auto()
    PROGRESS = auto()


MessageKind = EventKind | ProgressKind


class Progress:
    def __init__(self, events: EventLog) -> None:
        self.finished = False
        self._events, self._began, self._changes = events, monotonic(), Changes()
        self._messages: collections.deque[Document] = collections.deque()
        self._published = self._kept_text = 0

    @property
    def elapsed(self) -> float:
        return monotonic() - self._began

    def record(
        self, kind: EventKind, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        """Tell the followers, and store the message as an event."""
        self._events.record(kind, message, node=node, workload=workload)
        self.report(kind, message, node=node, workload=workload)

    def report(
        self, kind: MessageKind, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        """Tell only the followers."""
        self.publish({"kind": kind, "node": node, "workload": workload, "message": message})

    def stage(self, workload: str, rank: int, node: str, stage: str, **figures: object) -> None:
        where = {"node": node, "workload": workload, "rank": rank}
        self.publish({"kind": ProgressKind.STAGE, **where, "message": stage, **figures})

    def publish(self, message: Document, *, last: bool = False) -> None:
        self._messages.append({**message, "elapsed": round(self.elapsed, 3)})
        self._published += 1
        self._kept_text += _size(message)
        while self._kept_text > KEPT_TEXT and len(self._messages) > 1:
            self._kept_text -= _size(self._messages.popleft())
        self.finished = self.finished or last
        self._changes.announce()

    async def follow(self) -> AsyncIterator[Document]:
        sent = 0
        while sent < self._published or not self.finished:
            if (behind := self._published - sent) > len(self._messages):
                sent = self._published - len(self._messages)
                note = "some output came faster than it was read here; the node's logs have it"
                yield {"kind": EventKind.WARNING, "message": note, "elapsed": self.elapsed}
            elif behind:
                sent += 1
                yield self._messages[-behind]
            else:
                await self._changes.subscribe().wait()


Recorder = Progress | EventLog
"""Takes the events of a step, which an operation's followers hear of too if there is one."""


def _size(message: Document) -> int:
    """Estimate a message's memory, with Python's overhead for each object."""
    return 500 + sum(60 + len(line) for line in message.get("lines", ()))

"""The messages of one piece of work, which any number of clients may follow."""

import collections
from collections.abc import AsyncIterator, Sequence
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
    CHECKED = auto()
    ESTIMATE = auto()
    STAGE = auto()
    KEPT = auto()
    OUTPUT = auto()
    PROGRESS = auto()
    TRANSFER = auto()


MessageKind = EventKind | ProgressKind


class Progress:
    def __init__(self, events: EventLog, earlier: Sequence[Document] = ()) -> None:
        """`earlier` are the stored messages of an operation that goes on."""
        self.finished = False
        self.latest: Document | None = None
        """The newest message that has a sentence."""
        self._events, self._began, self._changes = events, monotonic(), Changes()
        self._messages: collections.deque[Document] = collections.deque(earlier)
        self._kept_text, self.last_number = sum(map(_size, earlier)), earlier[-1]["number"] if earlier else 0
        self._began -= earlier[-1]["elapsed"] if earlier else 0
        self._dropped = 0
        self._unsaved: list[Document] = []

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

    def report_routine(
        self, kind: MessageKind, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        """Report a step that went as usual. It is no event, and only `--verbose` prints it."""
        self.publish({"kind": kind, "node": node, "workload": workload, "message": message, "routine": True})

    def stage(self, workload: str, rank: int, node: str, stage: str, **figures: object) -> None:
        where = {"node": node, "workload": workload, "rank": rank}
        self.publish({"kind": ProgressKind.STAGE, **where, "message": stage, **figures})

    def publish(self, message: Document, *, last: bool = False) -> None:
        self.last_number += 1
        self._messages.append({**message, "elapsed": round(self.elapsed, 3), "number": self.last_number})
        # A job's output is in its logs, and a loading bar's steps are of no use later.
        if not (last or message.get("kind") is ProgressKind.OUTPUT or message.get("goes_on")):
            self._unsaved.append(self._messages[-1])
        self.latest = message if message.get("message") else self.latest
        self._kept_text += _size(message)
        while self._kept_text > KEPT_TEXT and len(self._messages) > 1:
            self._kept_text -= _size(dropped := self._messages.popleft())
            self._dropped = dropped["number"]
        self.finished = self.finished or last
        self._changes.announce()

    def take_unsaved(self) -> list[Document]:
        messages, self._unsaved = self._unsaved, []
        return messages

    async def follow(self, after: int = 0) -> AsyncIterator[Document]:
        """Yield the messages whose number is above `after`, and always the last one."""
        sent = min(after, self.last_number - self.finished)
        while sent < self.last_number or not self.finished:
            if sent < self._dropped:
                sent = self._dropped
                note = "some output came too fast to be shown here; `sparkctl logs job` has all of it"
                yield {"kind": EventKind.WARNING, "message": note, "elapsed": self.elapsed, "number": sent}
            elif sent < self.last_number:
                # The stored messages have gaps in their numbers, and the rest have none.
                position = max(0, len(self._messages) - (self.last_number - sent))
                while self._messages[position]["number"] <= sent:
                    position += 1
                sent = self._messages[position]["number"]
                yield self._messages[position]
            else:
                await self._changes.subscribe().wait()


Recorder = Progress | EventLog
"""Takes the events of a step, which an operation's followers hear of too if there is one."""


def _size(message: Document) -> int:
    """Estimate a message's memory, with Python's overhead for each object."""
    return 500 + sum(60 + len(line) for line in message.get("lines", ()))

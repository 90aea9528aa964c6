"""Records what happens, for `events`. Any part of the daemon may add to it."""

import logging
import sqlite3

from sparkctl.cluster.problems import Problems
from sparkctl.event_kinds import EventKind
from sparkctl.store.records import Event
from sparkctl.store.store import Store
from sparkctl.tasks import Changes

log = logging.getLogger("sparkctl")


class EventLog:
    def __init__(self, store: Store, problems: Problems) -> None:
        self._store, self._problems = store, problems
        self._last_message: dict[EventKind, str] = {}
        self.added = Changes()

    def add(self, event: Event) -> None:
        self._store.add_event(event)
        self.added.announce()

    def record(
        self, kind: EventKind, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        """Add an event that happens now. A full disk does not stop the caller."""
        log.info("%s: %s", kind, ": ".join(filter(None, [workload, node, message])))
        self._last_message[kind] = message
        try:
            self.add(Event(self._store.now(), kind, node, workload, message))
        except sqlite3.OperationalError as error:
            self._problems.report_error("cannot record events", error)

    def record_once(self, kind: EventKind, message: str, *, node: str | None = None) -> None:
        """Record an event unless it repeats the last one of its kind, as work that is retried would."""
        if self._last_message.get(kind) != message:
            self.record(kind, message, node=node)

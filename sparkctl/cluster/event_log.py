"""Records what happens, for `events`. Any part of the daemon may add to it."""

import logging
import re
import sqlite3

from sparkctl.clock import monotonic
from sparkctl.cluster.problems import Problems
from sparkctl.event_kinds import EventKind
from sparkctl.store.records import Event
from sparkctl.store.store import Store
from sparkctl.tasks import Changes

log = logging.getLogger("sparkctl")

REPEAT_AFTER = 3600.0
# A retry finds the same obstacle with slightly different figures.
READING = re.compile(r"(?<![\w.-])\d[\d.,]* ?(?:[KMGT]i?B|MHz|%|s\b)")


class EventLog:
    def __init__(self, store: Store, problems: Problems) -> None:
        self._store, self._problems = store, problems
        self._quiet_until: dict[tuple[str | None, ...], float] = {}
        self.added = Changes()

    def add(self, event: Event) -> None:
        self._store.add_event(event)
        self.added.announce()

    def record(
        self, kind: EventKind, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        """Add an event that happens now. A full disk does not stop the caller."""
        log.info("%s: %s", kind, ": ".join(filter(None, [workload, node, message])))
        try:
            self.add(Event(self._store.clock.wall(), kind, node, workload, message))
        except sqlite3.OperationalError as error:
            self._problems.report_error("cannot record events", error)

    def record_once(
        self, kind: EventKind, message: str, *, node: str | None = None, workload: str | None = None
    ) -> None:
        """Record an event unless the same was said of the same subject within the hour, as by work that is retried."""
        now, key = monotonic(), (kind, node, workload, READING.sub("", message))
        self._quiet_until = {said: until for said, until in self._quiet_until.items() if until > now}
        if key not in self._quiet_until:
            self._quiet_until[key] = now + REPEAT_AFTER
            self.record(kind, message, node=node, workload=workload)

"""Answers a query from memory while nothing has been written, since supervision asks the same few all the time."""

import sqlite3
from typing import Any

MAX_KEPT = 256


class RepeatedReads:
    """A cache of query results. It relies on the daemon's connection being the only one that writes."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db, self._changes = database, -1
        self._kept: dict[tuple[object, ...], list[Any]] = {}

    def rows(self, query: str, *values: object) -> list[Any]:
        if self._changes != self._db.total_changes or len(self._kept) >= MAX_KEPT:
            self._changes, self._kept = self._db.total_changes, {}
        if (rows := self._kept.get(key := (query, *values))) is None:
            rows = self._db.execute(query, values).fetchall()
            if not self._db.in_transaction:  # a rollback is not counted as a change
                self._kept[key] = rows
        return rows

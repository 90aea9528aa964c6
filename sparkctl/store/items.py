"""Stores a job's items, so that a daemon that ends during a job neither loses nor repeats one."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Generator, Iterable

from sparkctl.store.records import ItemState, JobItem
from sparkctl.wire.codec import decode, encode

_COLUMNS = ("number", "text", "node", "state", "outcome")
"""An item's other fields are JSON, in `details`."""


class Items:
    """The items of one job, which is known by its operation."""

    def __init__(self, database: sqlite3.Connection, operation: int) -> None:
        self._db, self._job = database, operation

    def begin(self, items: Iterable[JobItem]) -> None:
        rows = ((self._job, item.number, item.text, item.node) for item in items)
        self._db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, 'waiting', NULL, '{}')", rows)

    def _select(self, clause: str, *values: object) -> Generator[JobItem, None, None]:
        query = f"SELECT details, {', '.join(_COLUMNS)} FROM items WHERE operation = ?1 AND {clause}"
        with contextlib.closing(self._db.execute(query, (self._job, *values))) as rows:
            for details, *row in rows:
                yield decode(JobItem, json.loads(details) | dict(zip(_COLUMNS, row, strict=True)))

    def get(self, number: int) -> JobItem:
        (item,) = self._select("number = ?2", number)
        return item

    def running_on(self, node: str) -> JobItem | None:
        return next((item for item in self.in_state(ItemState.RUNNING) if item.node == node), None)

    def first_waiting(self, node: str, suits: Callable[[JobItem], bool]) -> JobItem | None:
        """Return the first item that waits for this node or for any, and that suits it."""
        clause = "state = 'waiting' AND coalesce(node, ?2) = ?2 ORDER BY number"
        with contextlib.closing(self._select(clause, node)) as waiting:
            return next(filter(suits, waiting), None)

    def save(self, item: JobItem) -> None:
        details = {name: value for name, value in encode(item).items() if value and name not in _COLUMNS}
        self._db.execute(
            "UPDATE items SET node = ?, state = ?, outcome = ?, details = ? WHERE operation = ? AND number = ?",
            (item.node, item.state, item.outcome, json.dumps(details), self._job, item.number),
        )

    def counts(self) -> dict[ItemState, int]:
        query = "SELECT count(*) FROM items WHERE operation = ? AND state = ?"
        return {state: self._db.execute(query, (self._job, state)).fetchone()[0] for state in ItemState}

    def in_state(self, state: ItemState, limit: int = -1) -> list[JobItem]:
        return list(self._select("state = ?2 ORDER BY number LIMIT ?3", state, limit))

    def after(self, number: int, limit: int) -> list[JobItem]:
        return list(self._select("number > ?2 ORDER BY number LIMIT ?3", number, limit))

    def last_done(self) -> JobItem | None:
        return next(iter(list(self._select("state = 'done' ORDER BY number DESC LIMIT 1"))), None)

    def not_done(self) -> list[JobItem]:
        """Return them as new. Only one without a line is bound to its node."""
        query = "SELECT number, text, node FROM items WHERE operation = ? AND state != 'done' ORDER BY number"
        rows = self._db.execute(query, (self._job,))
        return [JobItem(number, text, None if text else node) for number, text, node in rows]

    def count_files(self) -> int:
        query = "SELECT total(json_array_length(details, '$.files')) FROM items WHERE operation = ?"
        return int(self._db.execute(query, (self._job,)).fetchone()[0])

    def nodes_that_succeeded(self) -> list[str]:
        query = "SELECT DISTINCT node FROM items WHERE operation = ? AND state = 'done' ORDER BY node"
        return [node for (node,) in self._db.execute(query, (self._job,))]

"""Stores a job's items, so that a daemon that ends during a job neither loses nor repeats one."""

import dataclasses
import sqlite3
from collections.abc import Iterable

from sparkctl.store.records import ItemState, JobItem


class Items:
    """The items of one job, which is known by its operation."""

    def __init__(self, database: sqlite3.Connection, operation: int) -> None:
        self._db, self._job = database, operation

    def begin(self, items: Iterable[JobItem]) -> None:
        rows = ((self._job, *dataclasses.astuple(item)) for item in items)
        self._db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _select(self, clause: str, *values: object) -> list[JobItem]:
        query = f"SELECT number, text, node, state, outcome FROM items WHERE operation = ?1 AND {clause}"
        return [_item(*row) for row in self._db.execute(query, (self._job, *values))]

    def next_for(self, node: str) -> JobItem | None:
        """Return the item that this node had begun, or else the first that waits for this node or for any."""
        for clause in ("state = 'running' AND node = ?2", "state = 'waiting' AND coalesce(node, ?2) = ?2"):
            if found := self._select(f"{clause} ORDER BY number LIMIT 1", node):
                return found[0]
        return None

    def save(self, item: JobItem) -> None:
        statement = "UPDATE items SET node = ?, state = ?, outcome = ? WHERE operation = ? AND number = ?"
        self._db.execute(statement, (item.node, item.state, item.outcome, self._job, item.number))

    def counts(self) -> dict[ItemState, int]:
        query = "SELECT state, count(*) FROM items WHERE operation = ? GROUP BY state"
        return dict.fromkeys(ItemState, 0) | dict(self._db.execute(query, (self._job,)))

    def in_state(self, state: ItemState) -> list[JobItem]:
        return self._select("state = ?2 ORDER BY number", state)


def _item(number: int, text: str, node: str | None, state: str, outcome: str | None) -> JobItem:
    return JobItem(number, text, node, ItemState(state), outcome)

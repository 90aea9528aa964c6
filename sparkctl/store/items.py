"""Stores a job's items, so that a daemon that ends during a job neither loses nor repeats one."""

import dataclasses
import sqlite3
from collections.abc import Iterable

from sparkctl.store.records import ItemState, JobItem


class Items:
    """The items of the one job that may run at a time."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def begin(self, items: Iterable[JobItem]) -> None:
        self._db.execute("DELETE FROM items")
        self._db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", map(dataclasses.astuple, items))

    def next_for(self, node: str) -> JobItem | None:
        """Return the item that this node had begun, or else the first that waits for this node or for any."""
        for clause in ("state = 'running' AND node = ?", "state = 'waiting' AND coalesce(node, ?1) = ?1"):
            query = f"SELECT * FROM items WHERE {clause} ORDER BY number LIMIT 1"
            if row := self._db.execute(query, (node,)).fetchone():
                return _item(*row)
        return None

    def save(self, item: JobItem) -> None:
        statement = "UPDATE items SET node = ?, state = ?, outcome = ? WHERE number = ?"
        self._db.execute(statement, (item.node, item.state, item.outcome, item.number))

    def counts(self) -> dict[ItemState, int]:
        found = self._db.execute("SELECT state, count(*) FROM items GROUP BY state")
        return dict.fromkeys(ItemState, 0) | dict(found)

    def in_state(self, state: ItemState) -> list[JobItem]:
        query = "SELECT * FROM items WHERE state = ? ORDER BY number"
        return [_item(*row) for row in self._db.execute(query, (state,))]


def _item(number: int, text: str, node: str | None, state: str, outcome: str | None) -> JobItem:
    return JobItem(number, text, node, ItemState(state), outcome)

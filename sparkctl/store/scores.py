"""The scoreboard's rows, which are never forgotten, and the plan of each `compare` that has yet to end."""

import json
import sqlite3

from sparkctl.store.score_records import Comparison, Score
from sparkctl.store.soundness import reading
from sparkctl.wire.codec import decode, encode


class Scores:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def add(self, score: Score) -> None:
        row = score.operation, json.dumps(encode(score))
        self._db.execute("INSERT INTO scores (operation, body) VALUES (?, ?)", row)

    def all(self) -> list[Score]:
        """List them oldest first."""
        return self._select("")

    def of(self, operation: int) -> list[Score]:
        return self._select("WHERE operation = ?", operation)

    def last_compared(self) -> list[Score]:
        return self._select("WHERE operation = (SELECT max(operation) FROM scores)")

    def _select(self, clause: str, *values: object) -> list[Score]:
        rows = self._db.execute(f"SELECT body FROM scores {clause} ORDER BY id", values)
        with reading("a row of the scoreboard"):
            return [decode(Score, json.loads(body)) for (body,) in rows]

    def save_plan(self, operation: int, plan: Comparison) -> None:
        self._db.execute("REPLACE INTO comparisons VALUES (?, ?)", (operation, json.dumps(encode(plan))))

    def plan(self, operation: int) -> Comparison:
        (body,) = self._db.execute(
            "SELECT body FROM comparisons WHERE operation = ?", (operation,)
        ).fetchone()
        return decode(Comparison, json.loads(body))

    def forget_plan(self, operation: int) -> None:
        self._db.execute("DELETE FROM comparisons WHERE operation = ?", (operation,))

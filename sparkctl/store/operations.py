"""Reads the stored operations, and keeps their progress."""

import dataclasses
import json
import sqlite3
from collections.abc import Iterable

from sparkctl.documents import Document
from sparkctl.store.records import Operation
from sparkctl.store.soundness import reading
from sparkctl.wire.codec import decode

KEPT_MESSAGES = 2000
IS_A_JOB = "json_extract(body, '$.kind') = 'run' AND json_extract(body, '$.accepted')"


class Operations:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def _select(self, clause: str, *values: object) -> list[Operation]:
        rows = self._db.execute(f"SELECT id, body FROM operations {clause}", values)
        with reading("an operation"):
            return [
                dataclasses.replace(decode(Operation, json.loads(body)), id=number) for number, body in rows
            ]

    def unfinished(self) -> list[Operation]:
        return self._select("WHERE phase != 'done' ORDER BY id")

    def get(self, number: int) -> Operation | None:
        return next(iter(self._select("WHERE id = ?", number)), None)

    def after(self, number: int) -> list[Operation]:
        return self._select("WHERE id > ? ORDER BY id", number)

    def newest(self, limit: int = -1) -> list[Operation]:
        return self._select("ORDER BY id DESC LIMIT ?", limit)

    def jobs(self, limit: int = -1) -> list[Operation]:
        return self._select(f"WHERE {IS_A_JOB} ORDER BY id DESC LIMIT ?", limit)

    def last_run_of(self, job: Operation) -> Operation:
        """Return the newest retry of a job, or else the job itself."""
        first = (job.job and job.job.first) or job.id
        retries = self._select("WHERE json_extract(body, '$.job.first') = ? ORDER BY id DESC LIMIT 1", first)
        return retries[0] if retries else job

    def add_progress(self, operation: int, messages: Iterable[Document]) -> None:
        rows = [(operation, message["number"], json.dumps(message)) for message in messages]
        self._db.executemany("REPLACE INTO progress VALUES (?, ?, ?)", rows)
        self._db.execute(
            "DELETE FROM progress WHERE operation = ?1 AND number <= (SELECT number FROM progress "
            "WHERE operation = ?1 ORDER BY number DESC LIMIT 1 OFFSET ?2)",
            (operation, KEPT_MESSAGES),
        )

    def progress(self, operation: int) -> list[Document]:
        rows = self._db.execute("SELECT body FROM progress WHERE operation = ? ORDER BY number", (operation,))
        with reading(f"the progress of operation {operation}"):
            return [json.loads(body) for (body,) in rows]

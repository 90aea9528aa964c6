"""Reads and writes the records."""

import contextlib
import dataclasses
import functools
import json
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sparkctl.plan.release import Release
from sparkctl.store.records import Event, Goal, Launch, Operation
from sparkctl.store.schema import open_database
from sparkctl.wire.codec import decode, encode

Record = TypeVar("Record", Launch, Operation)
TABLES = {Launch: "launches", Operation: "operations"}
KEPT_LAUNCHES = 200
KEPT_EVENTS = 100_000


class Store:
    def __init__(self, path: Path) -> None:
        self._db = open_database(path)
        self.release = functools.lru_cache(maxsize=32)(self._release)
        if self.get("cluster-id") is None:
            self.put("cluster-id", uuid.uuid4().hex)
        self.cluster_id: str = self.get("cluster-id")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Nothing may be awaited inside it, since every task shares the connection."""
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def get(self, key: str) -> Any:
        row = self._db.execute("SELECT value FROM settings WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def put(self, key: str, value: object) -> None:
        self._db.execute("REPLACE INTO settings VALUES (?, ?)", (key, json.dumps(encode(value))))

    @property
    def wanted(self) -> Goal | None:
        return decode(Goal, self.get("wanted"))

    def want(self, goal: Goal | None) -> None:
        self.put("wanted", goal)

    def add_release(self, release: Release) -> int:
        """The same release as an earlier one keeps its number."""
        body = release.model_dump_json()
        same = "SELECT id FROM releases WHERE profile = ? AND body = ?"
        new = "INSERT INTO releases (created, profile, body) VALUES (?, ?, ?)"
        if row := self._db.execute(same, (release.profile, body)).fetchone():
            return int(row[0])
        return self._db.execute(new, (time.time(), release.profile, body)).lastrowid or 0

    def _release(self, number: int) -> Release:
        body = self._db.execute("SELECT body FROM releases WHERE id = ?", (number,)).fetchone()[0]
        return Release.model_validate(json.loads(body))

    def is_known_good(self, release: int) -> bool:
        return bool(
            self._db.execute("SELECT known_good FROM releases WHERE id = ?", (release,)).fetchone()[0]
        )

    def save(self, record: Record) -> Record:
        statement = f"REPLACE INTO {TABLES[type(record)]} VALUES (?, ?, ?)"
        cursor = self._db.execute(statement, (record.id or None, record.phase, json.dumps(encode(record))))
        record.id = record.id or cursor.lastrowid or 0
        return record

    def _select(self, kind: type[Record], clause: str) -> list[Record]:
        rows = self._db.execute(f"SELECT id, body FROM {TABLES[kind]} {clause}")
        return [dataclasses.replace(decode(kind, json.loads(body)), id=number) for number, body in rows]

    def last_operation(self) -> Operation | None:
        return next(iter(self._select(Operation, "ORDER BY id DESC LIMIT 1")), None)

    def live_launches(self) -> list[Launch]:
        return self._select(Launch, "WHERE phase IN ('starting', 'serving', 'stopping') ORDER BY id")

    def launches(self) -> list[Launch]:
        """Oldest first."""
        return self._select(Launch, "ORDER BY id")

    def save_log(self, launch: int, rank: int, lines: Sequence[str]) -> None:
        self._db.execute("REPLACE INTO logs VALUES (?, ?, ?)", (launch, rank, "\n".join(lines)))

    def saved_log(self, launch: int, rank: int) -> list[str] | None:
        row = self._db.execute(
            "SELECT text FROM logs WHERE launch = ? AND rank = ?", (launch, rank)
        ).fetchone()
        return [line for line in row[0].split("\n") if line] if row else None

    def add_event(self, event: Event) -> None:
        statement = "INSERT INTO events (time, kind, node, workload, message) VALUES (?, ?, ?, ?, ?)"
        self._db.execute(statement, dataclasses.astuple(event))

    def events(self, limit: int, after: int = 0) -> list[tuple[int, Event]]:
        """The newest ones with their numbers, oldest first."""
        rows = self._db.execute("SELECT * FROM events WHERE id > ? ORDER BY id DESC LIMIT ?", (after, limit))
        return [(number, Event(*rest)) for number, *rest in reversed(rows.fetchall())]

    def prune(self) -> None:
        def older(table: str, kept: int) -> str:
            return f"DELETE FROM {table} WHERE id <= (SELECT max(id) FROM {table}) - {kept}"

        with self.transaction():
            self._db.execute(older("events", KEPT_EVENTS))
            self._db.execute(older("operations", KEPT_LAUNCHES))
            self._db.execute(older("launches", KEPT_LAUNCHES) + " AND phase = 'over'")
            self._db.execute("DELETE FROM logs WHERE launch NOT IN (SELECT id FROM launches)")

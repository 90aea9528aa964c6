"""Reads and writes the records."""

import contextlib
import dataclasses
import json
import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sparkctl.clock import WallClock
from sparkctl.store.items import Items
from sparkctl.store.records import Budget, DesiredState, Displaced, Event, Launch, Lease, Operation
from sparkctl.store.releases import Releases
from sparkctl.store.results import Results
from sparkctl.store.schema import open_database
from sparkctl.wire.codec import decode, encode

Record = TypeVar("Record", Launch, Operation)
TABLES = {Launch: "launches", Operation: "operations"}
KEPT_LAUNCHES = 200
KEPT_EVENTS = 100_000


class Store:
    def __init__(self, path: Path, now: WallClock = time.time) -> None:
        self._db, self.now = open_database(path), now
        self.releases, self.items, self.results = Releases(self._db, now), Items(self._db), Results(self._db)
        self.release = self.releases.read
        if self.get("cluster-id") is None:
            self.put("cluster-id", uuid.uuid4().hex)
        self.cluster_id: str = self.get("cluster-id")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Make several writes as one. Nothing may be awaited inside it, since every task shares the connection."""
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def get(self, key: str) -> Any:
        row = self._db.execute("SELECT value FROM settings WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def put(self, key: str, value: object) -> None:
        self._db.execute("REPLACE INTO settings VALUES (?, ?)", (key, json.dumps(encode(value))))

    def put_if_possible(self, key: str, value: object) -> None:
        """Store what is only a convenience, so that `status` and `preflight` still work on a full disk."""
        with contextlib.suppress(sqlite3.OperationalError):
            self.put(key, value)

    @property
    def wanted(self) -> DesiredState | None:
        return decode(DesiredState, self.get("wanted"))

    def want(self, goal: DesiredState | None, lease: Lease | None) -> None:
        if goal and goal != self.wanted:
            self.releases.use(goal.release)
        self.put("wanted", goal)
        self.put("lease", lease)

    @property
    def lease(self) -> Lease | None:
        return decode(Lease, self.get("lease"))

    @property
    def paused(self) -> bool:
        return bool(self.get("paused"))

    @property
    def displaced(self) -> tuple[Displaced, ...]:
        return tuple(decode(Displaced, entry) for entry in self.get("displaced") or ())

    def guard_action(self, node: str) -> dict[str, Any] | None:
        """Return the `time` and `message` of the guard's last unload or stop on a node since the last `up`."""
        return self.get(f"guard-action:{node}") or None

    def set_guard_action(self, node: str, when: float, message: str) -> None:
        self.put(f"guard-action:{node}", {"time": when, "message": message})

    def forget_guard_actions(self) -> None:
        self._db.execute("DELETE FROM settings WHERE key LIKE 'guard-action:%'")

    def budget(self, group: str) -> Budget:
        return decode(Budget, self.get(f"budget:{group}") or {})

    def set_budget(self, group: str, budget: Budget) -> None:
        if budget != self.budget(group):
            self.put(f"budget:{group}", budget)

    @property
    def generation(self) -> int:
        row = self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'launches'").fetchone()
        return int(row[0]) if row else 0

    def skip_to_generation(self, generation: int) -> None:
        """Raise the generation, so that no new rank gets the name of one that a node remembers."""
        if generation > self.generation:
            self._db.execute("INSERT INTO launches VALUES (?, 'over', '')", (generation,))
            self._db.execute("DELETE FROM launches WHERE id = ?", (generation,))

    def save(self, record: Record) -> Record:
        statement = f"REPLACE INTO {TABLES[type(record)]} VALUES (?, ?, ?)"
        cursor = self._db.execute(statement, (record.id or None, record.phase, json.dumps(encode(record))))
        record.id = record.id or cursor.lastrowid or 0
        return record

    def _select(self, kind: type[Record], clause: str, *values: object) -> list[Record]:
        rows = self._db.execute(f"SELECT id, body FROM {TABLES[kind]} {clause}", values)
        return [dataclasses.replace(decode(kind, json.loads(body)), id=number) for number, body in rows]

    def unfinished_operation(self) -> Operation | None:
        return next(iter(self._select(Operation, "WHERE phase != 'done' ORDER BY id DESC")), None)

    def last_launch(self, group: str) -> Launch | None:
        newest = "WHERE json_extract(body, '$.group') = ? ORDER BY id DESC LIMIT 1"
        return next(iter(self._select(Launch, newest, group)), None)

    def live_launches(self) -> list[Launch]:
        return self._select(Launch, "WHERE phase IN ('starting', 'serving', 'stopping') ORDER BY id")

    def serving(self) -> list[Launch]:
        return self._select(Launch, "WHERE phase = 'serving' ORDER BY id")

    def serving_by_group(self) -> dict[str, Launch]:
        return {launch.group: launch for launch in self.serving()}

    def launches(self) -> list[Launch]:
        """List the launches, oldest first."""
        return self._select(Launch, "ORDER BY id")

    def save_log(self, launch: int, rank: int, lines: Sequence[str]) -> None:
        self._db.execute("REPLACE INTO logs VALUES (?, ?, ?)", (launch, rank, "\n".join(lines)))

    def saved_log(self, launch: int, rank: int) -> list[str] | None:
        query = "SELECT text FROM logs WHERE launch = ? AND rank = ?"
        row = self._db.execute(query, (launch, rank)).fetchone()
        return [line for line in row[0].split("\n") if line] if row else None

    def add_event(self, event: Event) -> None:
        self._db.execute("INSERT INTO events (body) VALUES (?)", (json.dumps(encode(event)),))

    def events(self, limit: int, after: int = 0) -> list[tuple[int, Event]]:
        """Return the newest events with their numbers, oldest first."""
        rows = self._db.execute("SELECT * FROM events WHERE id > ? ORDER BY id DESC LIMIT ?", (after, limit))
        return [(number, decode(Event, json.loads(body))) for number, body in reversed(rows.fetchall())]

    @property
    def last_event(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])

    def prune(self) -> None:
        def older(table: str, kept: int) -> str:
            return f"DELETE FROM {table} WHERE id <= (SELECT max(id) FROM {table}) - {kept}"

        with self.transaction():
            self._db.execute(older("events", KEPT_EVENTS))
            self._db.execute(older("operations", KEPT_LAUNCHES) + " AND phase = 'done'")
            self._db.execute(older("launches", KEPT_LAUNCHES) + " AND phase = 'over'")
            self._db.execute("DELETE FROM logs WHERE launch NOT IN (SELECT id FROM launches)")

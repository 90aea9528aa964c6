"""Reads and writes the records."""

import contextlib
import functools
import json
import sqlite3
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sparkctl.clock import Clocks, system_clocks
from sparkctl.config.cluster import Node
from sparkctl.event_kinds import EventKind
from sparkctl.store.event_filter import EventFilter
from sparkctl.store.items import Items
from sparkctl.store.operations import IS_A_JOB, Operations
from sparkctl.store.records import (
    Budget,
    Displaced,
    Event,
    Launch,
    Layer,
    LayerChanges,
    Operation,
    with_changes,
)
from sparkctl.store.releases import Releases
from sparkctl.store.renaming import OF_A_NODE, Renaming
from sparkctl.store.repeated_reads import RepeatedReads
from sparkctl.store.results import Results
from sparkctl.store.schema import open_database
from sparkctl.store.scores import Scores
from sparkctl.store.soundness import reading
from sparkctl.store.steady_clock import ClockRecord, SteadyClock
from sparkctl.wire.codec import decode, encode

T = TypeVar("T")
Record = TypeVar("Record", Launch, Operation)
TABLES = {Launch: "launches", Operation: "operations"}
KEPT_LAUNCHES = 200
KEPT_JOBS = 50
KEPT_EVENTS = 100_000


class Store:
    def __init__(self, path: Path, clocks: Clocks | None = None) -> None:
        self._db = open_database(path)
        self._rows = RepeatedReads(self._db).rows
        self.clock = SteadyClock(clocks or system_clocks(), self._setting(ClockRecord, "clock"))
        self.now = self.clock.now
        self.releases, self.results = Releases(self._db, self.clock), Results(self._db)
        self.items, self.operations = functools.partial(Items, self._db), Operations(self._db)
        self.scores = Scores(self._db)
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
        rows = self._rows("SELECT value FROM settings WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def put(self, key: str, value: object) -> None:
        self._db.execute("REPLACE INTO settings VALUES (?, ?)", (key, json.dumps(encode(value))))

    def put_if_possible(self, key: str, value: object) -> None:
        """Store what is only a convenience, so that `status` and `preflight` still work on a full disk."""
        with contextlib.suppress(sqlite3.OperationalError):
            self.put(key, value)

    def _setting(self, kind: type[T], key: str) -> T | None:
        rows = self._rows("SELECT value FROM settings WHERE key = ?", key)
        value: T | None = _decoded(kind, rows[0][0]) if rows else None  # type: ignore[arg-type]
        return value

    def save_clock(self) -> None:
        if record := self.clock.record_if_changed(self._setting(ClockRecord, "clock")):
            self.put_if_possible("clock", record)

    @property
    def layers(self) -> Mapping[str, Layer]:
        return self._setting(dict[str, Layer], "layers") or {}

    def change_layers(self, changes: LayerChanges) -> None:
        layers = self.layers
        for key, layer in changes.items():
            if layer and (key not in layers or layers[key].state != layer.state):
                self.releases.use(layer.release)
        self.put("layers", with_changes(layers, changes))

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

    def forget_guard_actions(self, nodes: Iterable[str]) -> None:
        self._db.executemany(
            "DELETE FROM settings WHERE key = ?", [(f"guard-action:{node}",) for node in nodes]
        )

    def rename_nodes(self, nodes: Mapping[str, Node]) -> None:
        """Give each of these stored names the name and destination of its node. It needs a transaction."""
        Renaming(self._db, nodes).apply()
        self.releases.forget_bodies()

    def forget_node(self, node: str) -> None:
        """Forget what was read from the machine that had this name."""
        self._db.executemany(
            "DELETE FROM settings WHERE key = ?", [(f"{kind}:{node}",) for kind in OF_A_NODE]
        )

    def budget(self, group: str) -> Budget:
        return self._setting(Budget, f"budget:{group}") or Budget()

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

    def _launches(self, clause: str, *values: object) -> list[Launch]:
        return [_launch(*row) for row in self._rows(f"SELECT id, body FROM launches {clause}", *values)]

    def last_launch(self, group: str) -> Launch | None:
        newest = "WHERE json_extract(body, '$.group') = ? ORDER BY id DESC LIMIT 1"
        return next(iter(self._launches(newest, group)), None)

    def live_launches(self) -> list[Launch]:
        return self._launches("WHERE phase IN ('starting', 'serving', 'stopping') ORDER BY id")

    def serving(self) -> list[Launch]:
        return self._launches("WHERE phase = 'serving' ORDER BY id")

    def serving_by_group(self) -> dict[str, Launch]:
        return {launch.group: launch for launch in self.serving()}

    def launches(self) -> list[Launch]:
        """List the launches, oldest first."""
        return self._launches("ORDER BY id")

    def save_log(self, launch: int, rank: int, lines: Sequence[str]) -> None:
        self._db.execute("REPLACE INTO logs VALUES (?, ?, ?)", (launch, rank, "\n".join(lines)))

    def saved_log(self, launch: int, rank: int) -> list[str] | None:
        query = "SELECT text FROM logs WHERE launch = ? AND rank = ?"
        row = self._db.execute(query, (launch, rank)).fetchone()
        return (row[0].split("\n") if row[0] else []) if row else None

    def add_event(self, event: Event) -> None:
        self._db.execute("INSERT INTO events (body) VALUES (?)", (json.dumps(encode(event)),))

    def events(self, limit: int, after: int = 0, only: EventFilter | None = None) -> list[tuple[int, Event]]:
        """Return the newest events with their numbers, oldest first."""
        clause, values = only.as_sql() if only else ("", [])
        query = f"SELECT * FROM events WHERE id > ? {clause} ORDER BY id DESC LIMIT ?"
        rows = self._db.execute(query, (after, *values, limit))
        return [(number, _event(body)) for number, body in reversed(rows.fetchall())]

    def has_events_on(self, node: str) -> bool:
        query = "SELECT 1 FROM events WHERE json_valid(body) AND json_extract(body, '$.node') = ?"
        return self._db.execute(query, (node,)).fetchone() is not None

    @property
    def last_event(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])

    def prune(self) -> None:
        def older(table: str, kept: int) -> str:
            return f"DELETE FROM {table} WHERE id <= (SELECT max(id) FROM {table}) - {kept}"

        with self.transaction():
            self._db.execute(older("events", KEPT_EVENTS))
            jobs = f"SELECT id FROM operations WHERE {IS_A_JOB} ORDER BY id DESC LIMIT {KEPT_JOBS}"
            self._db.execute(
                older("operations", KEPT_LAUNCHES) + f" AND phase = 'done' AND id NOT IN ({jobs})"
            )
            self._db.execute(older("launches", KEPT_LAUNCHES) + " AND phase = 'over'")
            self._db.execute("DELETE FROM logs WHERE launch NOT IN (SELECT id FROM launches)")
            for table in ("items", "progress"):
                self._db.execute(f"DELETE FROM {table} WHERE operation NOT IN (SELECT id FROM operations)")


# Supervision reads the same few records twice a second.
@functools.lru_cache(maxsize=1024)
def _decoded(kind: Any, text: str) -> Any:
    return decode(kind, json.loads(text))


def _launch(number: int, body: str) -> Launch:
    with reading(f"row {number} of launches"):
        launch = Launch(**vars(_decoded(Launch, body)))
    launch.id, launch.flaws = number, dict(launch.flaws)
    launch.missed_tests, launch.memory_due = dict(launch.missed_tests), dict(launch.memory_due)
    return launch


def _event(body: str) -> Event:
    """Read one event. A damaged one becomes a warning, so that it does not hide the others."""
    with contextlib.suppress(sqlite3.DatabaseError), reading("an event"):
        event = decode(Event, json.loads(body))
        if isinstance(event.time, int | float) and isinstance(event.message, str):
            return event
    return Event(0.0, EventKind.WARNING, None, None, "this event is damaged in the database")

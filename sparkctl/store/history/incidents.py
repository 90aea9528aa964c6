"""Reads and writes the incidents. The evidence is kept apart and packed, so that a list of them is quick."""

import sqlite3
import zlib
from typing import TypeVar

import msgspec

from sparkctl.store.expendable import Damaged
from sparkctl.store.history.records import Evidence, Incident
from sparkctl.store.history.series import KEPT_FOR

T = TypeVar("T")

KEPT_INCIDENTS = 2000
SCHEMA = """
CREATE TABLE IF NOT EXISTS incidents (id INTEGER PRIMARY KEY, time REAL NOT NULL, ended REAL, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS evidence (incident INTEGER PRIMARY KEY, body BLOB NOT NULL);
"""


def save(database: sqlite3.Connection, incident: Incident, evidence: Evidence | None) -> None:
    row = (incident.id, incident.explanation.time, incident.ended, msgspec.json.encode(incident).decode())
    database.execute("REPLACE INTO incidents VALUES (?, ?, ?, ?)", row)
    if evidence:
        packed = zlib.compress(msgspec.json.encode(evidence))
        database.execute("REPLACE INTO evidence VALUES (?, ?)", (incident.id, packed))


def remove(database: sqlite3.Connection, number: int) -> None:
    database.execute("DELETE FROM incidents WHERE id = ?", (number,))
    database.execute("DELETE FROM evidence WHERE incident = ?", (number,))


def within(database: sqlite3.Connection, since: float, until: float = float("inf")) -> list[Incident]:
    """Those that lasted into that time, newest first."""
    query = "SELECT body FROM incidents WHERE coalesce(ended, ?1) >= ?1 AND time <= ?2 ORDER BY time DESC, id DESC"
    return [_decoded(Incident, body) for (body,) in database.execute(query, (since, until))]


def one(database: sqlite3.Connection, number: int) -> Incident | None:
    row = database.execute("SELECT body FROM incidents WHERE id = ?", (number,)).fetchone()
    return _decoded(Incident, row[0]) if row else None


def evidence_of(database: sqlite3.Connection, number: int) -> Evidence | None:
    row = database.execute("SELECT body FROM evidence WHERE incident = ?", (number,)).fetchone()
    return _decoded(Evidence, row[0]) if row else None


def _decoded(kind: type[T], body: str | bytes) -> T:
    try:
        return msgspec.json.decode(zlib.decompress(body) if isinstance(body, bytes) else body, type=kind)
    except (msgspec.DecodeError, zlib.error, TypeError) as error:
        raise Damaged(str(error)) from error


def prune(database: sqlite3.Connection, now: float) -> None:
    old = "ended < ? OR (ended IS NOT NULL AND id <= (SELECT max(id) FROM incidents) - ?)"
    database.execute(f"DELETE FROM incidents WHERE {old}", (now - KEPT_FOR, KEPT_INCIDENTS))
    database.execute("DELETE FROM evidence WHERE incident NOT IN (SELECT id FROM incidents)")

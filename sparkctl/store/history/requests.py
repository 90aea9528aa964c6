"""The gateway's record of each request. The gateway writes it, with or without a daemon."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from sparkctl.home import Home
from sparkctl.store.expendable import ExpendableDatabase

KEPT_FOR = 90 * 86400
KEPT_REQUESTS = 400_000
# The client went away first. nginx logs the same number.
CLIENT_LEFT = 499
SCHEMA = """
CREATE TABLE IF NOT EXISTS requests (
    time REAL NOT NULL, client TEXT NOT NULL, path TEXT NOT NULL, model TEXT, workload TEXT, status INTEGER,
    error TEXT, seconds REAL, held_seconds REAL, first_token_seconds REAL, prompt_tokens INTEGER,
    completion_tokens INTEGER, effort TEXT, sampling TEXT);
CREATE INDEX IF NOT EXISTS requests_by_time ON requests (time);
CREATE INDEX IF NOT EXISTS lost_requests ON requests (workload, time, seconds, client) WHERE status >= 500;
"""


@dataclass(slots=True)
class RequestRecord:
    """One request to the gateway, with nothing of its prompt or its answer. What was not seen is None."""

    time: float
    client: str
    path: str
    model: str | None = None
    workload: str | None = None
    status: int = CLIENT_LEFT
    """For a stream that failed after its 200, the status that the failure would have had."""
    error: str | None = None
    seconds: float = 0.0
    held_seconds: float = 0.0
    first_token_seconds: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    effort: str | None = None
    sampling: dict[str, float] = field(default_factory=dict)
    """Like `effort`, as the server got it, after the workload's `api:` rules."""


@dataclass(frozen=True)
class RequestTotal:
    client: str
    model: str | None
    requests: int
    failed: int
    prompt_tokens: int | None
    completion_tokens: int | None


_COLUMNS = [one.name for one in fields(RequestRecord)]


def open_requests(home: Home) -> ExpendableDatabase:
    return ExpendableDatabase(home.gateway / "requests.db", SCHEMA)


def add(database: sqlite3.Connection, records: Sequence[RequestRecord]) -> None:
    rows = (
        (*(getattr(one, name) for name in _COLUMNS[:-1]), json.dumps(one.sampling) if one.sampling else None)
        for one in records
    )
    database.executemany(f"INSERT INTO requests VALUES ({', '.join('?' * len(_COLUMNS))})", rows)
    database.execute("DELETE FROM requests WHERE time < ?", (records[-1].time - KEPT_FOR,))
    database.execute("DELETE FROM requests WHERE rowid <= last_insert_rowid() - ?", (KEPT_REQUESTS,))


def newest(database: sqlite3.Connection, since: float, until: float, limit: int) -> list[RequestRecord]:
    """Oldest first."""
    query = "SELECT * FROM requests WHERE time BETWEEN ? AND ? ORDER BY time DESC LIMIT ?"
    found = []
    for *row, sampling in reversed(database.execute(query, (since, until, limit)).fetchall()):
        found.append(record := RequestRecord(*row))
        record.sampling = json.loads(sampling or "{}")
    return found


def first_time(database: sqlite3.Connection) -> float | None:
    time: float | None = database.execute("SELECT min(time) FROM requests").fetchone()[0]
    return time


def totals(database: sqlite3.Connection, since: float, until: float) -> list[RequestTotal]:
    query = """
        SELECT client, model, count(*), sum(status >= 400), sum(prompt_tokens), sum(completion_tokens)
        FROM requests WHERE time BETWEEN ? AND ? GROUP BY client, model ORDER BY count(*) DESC, client, model"""
    return [RequestTotal(*row) for row in database.execute(query, (since, until))]


def lost(database: sqlite3.Connection, workload: str, since: float, until: float) -> dict[str, int]:
    """Count, by client, the requests to a workload that were open within a time and ended in a server's error."""
    query = """
        SELECT client, count(*) FROM requests INDEXED BY lost_requests
        WHERE status >= 500 AND workload = :workload AND time BETWEEN :since - 86400 AND :until
            AND time + seconds >= :since
        GROUP BY client ORDER BY count(*) DESC, client"""
    return dict(database.execute(query, {"workload": workload, "since": since, "until": until}))

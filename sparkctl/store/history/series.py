"""Figures over time. Each reading goes into one step of every length, and the short steps are dropped first."""

import collections
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from typing import NamedTuple

DAY = 86400
KEPT_FOR = 90 * DAY
# By the step's seconds. An hour, a day, a week and ninety days each come to about 700 points.
STEPS = {5: 2 * DAY, 120: 21 * DAY, 900: KEPT_FOR, 10800: KEPT_FOR}
MAX_POINTS = 750
SCHEMA = """
CREATE TABLE IF NOT EXISTS series (
    id INTEGER PRIMARY KEY, node TEXT NOT NULL, workload TEXT NOT NULL, name TEXT NOT NULL,
    UNIQUE (node, workload, name));
CREATE TABLE IF NOT EXISTS points (
    step INTEGER, time INTEGER, series INTEGER, value NUMERIC NOT NULL, readings INTEGER NOT NULL,
    PRIMARY KEY (step, time, series)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS switches (time REAL NOT NULL, text TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS switches_by_time ON switches (time);
CREATE TABLE IF NOT EXISTS positions (name TEXT PRIMARY KEY, number INTEGER NOT NULL);
"""


class Keep(Enum):
    """What stands for the readings of one step."""

    LEAST = "min(value, excluded.value)"
    MOST = "max(value, excluded.value)"
    MEAN = "round((1.0 * value * readings + excluded.value) / (readings + 1), 5)"


# A mean would hide the dip, or the peak, that someone looks for.
FIGURES = {
    "node_memory_available_bytes": Keep.LEAST,
    "node_memory_free_bytes": Keep.LEAST,
    "node_memory_cache_bytes": Keep.MOST,
    "node_memory_pressure_ratio": Keep.MOST,
    "node_gpu_clock_hertz": Keep.LEAST,
    "node_gpu_power_watts": Keep.MEAN,
    "node_gpu_utilization_ratio": Keep.MEAN,
    "node_gpu_temperature_celsius": Keep.MOST,
    "node_rails": Keep.LEAST,
    "node_disk_free_bytes": Keep.LEAST,
    "workload_requests": Keep.MOST,
    "workload_generated_tokens_total": Keep.MOST,
    "workload_tokens_per_second": Keep.MEAN,
    "workload_kv_used_ratio": Keep.MOST,
}


class Reading(NamedTuple):
    time: float
    node: str
    workload: str
    """One of `node` and `workload` is empty."""
    name: str
    value: float


class Series(NamedTuple):
    node: str | None
    workload: str | None
    name: str
    points: list[tuple[int, float]]
    """The start of each step in which something was seen, and its figure."""


def add(database: sqlite3.Connection, readings: Iterable[Reading]) -> None:
    ids: dict[tuple[str, str, str], int] = {}
    rows: dict[Keep, list[tuple[int, int, int, float]]] = collections.defaultdict(list)
    for time, node, workload, name, value in readings:
        if (key := (node, workload, name)) not in ids:
            database.execute("INSERT OR IGNORE INTO series VALUES (NULL, ?, ?, ?)", key)
            query = "SELECT id FROM series WHERE (node, workload, name) = (?, ?, ?)"
            ids[key] = database.execute(query, key).fetchone()[0]
        rows[FIGURES[name]] += [(step, int(time // step * step), ids[key], value) for step in STEPS]
    for keep, own in rows.items():
        merge = f"ON CONFLICT DO UPDATE SET value = {keep.value}, readings = readings + 1"
        database.executemany(f"INSERT INTO points VALUES (?, ?, ?, ?, 1) {merge}", own)


def step_for(since: float, until: float, now: float) -> int:
    """The shortest step that is still kept for `since`, and gives no more points than a chart can use."""
    fitting = (
        step for step, kept in STEPS.items() if since >= now - kept and until - since <= step * MAX_POINTS
    )
    return next(fitting, max(STEPS))


def read(
    database: sqlite3.Connection,
    step: int,
    since: float,
    until: float,
    node: str | None,
    names: Collection[str] = FIGURES,
) -> list[Series]:
    """With a node, the other nodes are left out, and the workloads are not."""
    query = "SELECT * FROM series WHERE ?1 IS NULL OR node IN (?1, '') ORDER BY workload, node, name"
    found = {
        number: Series(own or None, workload or None, name, [])
        for number, own, workload, name in database.execute(query, (node,))
        if name in names
    }
    query = "SELECT series, time, value FROM points WHERE step = ? AND time > ? AND time <= ?"
    query += f" AND series IN ({', '.join(map(str, found))})"
    for number, time, value in database.execute(query, (step, since - step, until)):
        found[number].points.append((time, value))
    return [series for series in found.values() if series.points]


def nodes(database: sqlite3.Connection) -> list[str]:
    return [node for (node,) in database.execute("SELECT DISTINCT node FROM series WHERE node != ''")]


def add_switches(database: sqlite3.Connection, switches: Iterable[tuple[float, str]]) -> None:
    database.executemany("INSERT INTO switches VALUES (?, ?)", switches)


def switches(database: sqlite3.Connection, since: float, until: float) -> list[tuple[float, str]]:
    query = "SELECT * FROM switches WHERE time BETWEEN ? AND ? ORDER BY time"
    return database.execute(query, (since, until)).fetchall()


def positions(database: sqlite3.Connection) -> dict[str, int]:
    """How far each source has been copied, so that nothing is counted twice after a restart."""
    return dict(database.execute("SELECT * FROM positions WHERE typeof(number) = 'integer'"))


def set_positions(database: sqlite3.Connection, numbers: Mapping[str, int]) -> None:
    database.executemany("REPLACE INTO positions VALUES (?, ?)", numbers.items())


def prune(database: sqlite3.Connection, now: float) -> None:
    for step, kept in STEPS.items():
        database.execute("DELETE FROM points WHERE step = ? AND time < ?", (step, now - kept - step))
    database.execute("DELETE FROM switches WHERE time < ?", (now - KEPT_FOR,))

"""Finds rows that SQLite accepts and that are no record of ours, as after an edit by hand or a bad disk."""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Iterator
from typing import Any

import pydantic

from sparkctl.config.cluster import Cluster
from sparkctl.plan.release import Release
from sparkctl.store.records import (
    Budget,
    Displaced,
    Launch,
    Layer,
    Machine,
    Mark,
    Measured,
    Operation,
    StartTimes,
)
from sparkctl.store.steady_clock import ClockRecord

# By the part of a key before any colon.
SETTINGS: dict[str, Any] = {
    "cluster-id": str,
    "cluster": dict[str, Any],
    "clock": ClockRecord,
    "layers": dict[str, Layer],
    "machines": dict[str, Machine],
    "displaced": list[Displaced],
    "budget": Budget,
    "starts": list[StartTimes],
    "guard-offset": int,
    "guard-action": dict[str, float | str],
    "notified": dict[str, Any],
    "fallback-returns": list[float],
    "last-incident": int,
    "paths": dict[str, Any],
    "tcp-attempts": dict[str, list[str]],
}


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise sqlite3.DatabaseError(f"{what} cannot be read") from error


def check_what_is_acted_on(database: sqlite3.Connection) -> None:
    """Check the rows that decisions are made from. The history is too long, and its readers report their own
    damage.
    """
    for key, text in database.execute("SELECT key, value FROM settings WHERE value != 'null'").fetchall():
        with reading(f'the setting "{key}"'):
            value = _checked(SETTINGS.get(key.partition(":")[0], Any), text)
            if key == "cluster":
                Cluster.model_validate(value | {"gateway": None})  # an older version stored that unchecked
    row = database.execute("SELECT value FROM settings WHERE key = 'layers'").fetchone()
    layers = list((json.loads(row[0]) or {}).values()) if row else []
    releases = set()
    for table, kind, finished in (("launches", Launch, "over"), ("operations", Operation, "done")):
        rows = f"SELECT id, body FROM {table} WHERE phase != ? OR NOT json_valid(body)"
        for number, text in database.execute(rows, (finished,)).fetchall():
            with reading(f"row {number} of {table}"):
                record = _checked(kind, text)
            releases.add(record.get("release"))
            layers += [*record.get("layers", {}).values(), *record.get("before", {}).values()]
    for number in filter(None, releases | {layer["release"] for layer in layers if layer}):
        with reading(f"release {number}"):
            query = "SELECT body, measured, mark FROM releases WHERE id = ?"
            body, measured, mark = database.execute(query, (number,)).fetchone()
            Release.model_validate(json.loads(body))
            _checked(dict[str, Measured], measured)
            _checked(Mark | None, json.dumps(mark))


def _checked(kind: Any, text: str) -> Any:
    value = json.loads(text)
    try:
        # A user's text may hold half a surrogate pair, which pydantic's parser refuses.
        plain = json.dumps(value, ensure_ascii=False).encode(errors="replace")
        _adapter(kind).validate_json(plain, strict=True)
    except pydantic.ValidationError as error:
        # Python lets a float stand where a record says int.
        if not all(one["type"] == "int_type" and type(one["input"]) is float for one in error.errors()):
            raise
    return value


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)

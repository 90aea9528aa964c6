"""A few names from the database, for shell completion: read-only, without the daemon, and never waiting."""

import contextlib
import sqlite3
from pathlib import Path


def wanted_workloads(database: Path) -> list[str]:
    return _column(
        database,
        "SELECT DISTINCT json_extract(workload.value, '$.name') "
        "FROM settings, json_each(settings.value) layer, releases, json_each(body, '$.workloads') workload "
        "WHERE settings.key = 'layers' AND releases.id = json_extract(layer.value, '$.release')",
    )


def release_numbers(database: Path) -> list[str]:
    return _column(database, "SELECT id FROM releases ORDER BY id DESC LIMIT 20")


def _column(database: Path, query: str) -> list[str]:
    """Return a query's one column, or nothing if the database is absent, busy or damaged."""
    # With no daemon there is no write-ahead log, and an ordinary reader would leave one behind.
    mode = "mode=ro" if Path(f"{database}-wal").exists() else "mode=ro&immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(f"{database.as_uri()}?{mode}", timeout=0, uri=True)) as db:
            return [str(value) for (value,) in db.execute(query)]
    except sqlite3.Error:
        return []

"""Opens the database, at the version that this sparkctl writes."""

import os
import sqlite3
from pathlib import Path

from sparkctl.errors import SparkctlError

# Each brings the database from the version before it. A released one is never changed.
MIGRATIONS = (
    """
    CREATE TABLE settings (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE releases (
        id INTEGER PRIMARY KEY AUTOINCREMENT, created REAL NOT NULL, profile TEXT NOT NULL,
        used REAL NOT NULL, trial INTEGER NOT NULL, mark TEXT, measured TEXT NOT NULL DEFAULT '{}',
        body TEXT NOT NULL);
    CREATE TABLE items (
        number INTEGER PRIMARY KEY, text TEXT NOT NULL, node TEXT, state TEXT NOT NULL, outcome TEXT);
    CREATE INDEX items_by_state ON items (state);
    CREATE TABLE operations (id INTEGER PRIMARY KEY AUTOINCREMENT, phase TEXT NOT NULL, body TEXT NOT NULL);
    CREATE TABLE launches (id INTEGER PRIMARY KEY AUTOINCREMENT, phase TEXT NOT NULL, body TEXT NOT NULL);
    CREATE INDEX launches_by_phase ON launches (phase);
    CREATE TABLE logs (
        launch INTEGER NOT NULL, rank INTEGER NOT NULL, text TEXT NOT NULL, PRIMARY KEY (launch, rank));
    CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT NOT NULL);
    """,
)


def open_database(path: Path) -> sqlite3.Connection:
    try:
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        database = sqlite3.connect(path, isolation_level=None)
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise SparkctlError(
                f"cannot open {path}: a newer sparkctl wrote it (format {version}, and this one reads "
                f"{len(MIGRATIONS)}); upgrade sparkctl"
            )
        if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()))
        database.execute("PRAGMA journal_mode = WAL")
        # The controller may be a Spark, and Sparks lose power.
        database.execute("PRAGMA synchronous = FULL")
        for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
            database.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
    except (sqlite3.Error, OSError) as error:
        raise SparkctlError(f"cannot open {path}: {error}; {remedy_for(error)}") from error
    return database


def remedy_for(error: Exception) -> str:
    """Nobody should throw a sound database away because its disk is full."""
    if isinstance(error, OSError | sqlite3.OperationalError):
        return "see that its disk has room and can be written to"
    return (
        "it is damaged, so run `sparkctl daemon stop`, move it away, and "
        "adopt what is running with `sparkctl up PROFILE --take-over`"
    )

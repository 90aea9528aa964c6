"""Opens the database, at the version that this sparkctl writes."""

import os
import sqlite3
from pathlib import Path

from sparkctl.errors import SparkctlError
from sparkctl.store import to_layers
from sparkctl.store.soundness import check_what_is_acted_on, reading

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
    """
    CREATE TABLE verdicts (
        release INTEGER NOT NULL, workload TEXT NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (release, workload, name));
    CREATE TABLE benches (
        id INTEGER PRIMARY KEY AUTOINCREMENT, release INTEGER NOT NULL, workload TEXT NOT NULL,
        sound INTEGER NOT NULL, body TEXT NOT NULL);
    CREATE INDEX benches_by_release ON benches (release);
    CREATE INDEX releases_by_length ON releases (profile, length(body));
    CREATE INDEX operations_unfinished ON operations (id) WHERE phase != 'done';
    """,
    """
    ALTER TABLE releases ADD COLUMN role TEXT NOT NULL DEFAULT 'profile';
    ALTER TABLE releases ADD COLUMN replaced_by INTEGER;
    ALTER TABLE releases ADD COLUMN fallbacks TEXT NOT NULL DEFAULT '[]';
    CREATE TABLE progress (
        operation INTEGER NOT NULL, number INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (operation, number));
    DROP INDEX items_by_state;
    ALTER TABLE items RENAME TO old_items;
    CREATE TABLE items (
        operation INTEGER NOT NULL, number INTEGER NOT NULL, text TEXT NOT NULL, node TEXT, state TEXT NOT NULL,
        outcome TEXT, details TEXT NOT NULL, PRIMARY KEY (operation, number));
    CREATE INDEX items_by_state ON items (operation, state, number);
    INSERT INTO items SELECT
        (SELECT coalesce(max(id), 0) FROM operations WHERE json_extract(body, '$.kind') = 'run'), *, '{}'
        FROM old_items;
    DROP TABLE old_items;
    ALTER TABLE releases ADD COLUMN overrides TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE releases ADD COLUMN notes TEXT NOT NULL DEFAULT '[]';
    CREATE TABLE scores (id INTEGER PRIMARY KEY AUTOINCREMENT, operation INTEGER, body TEXT NOT NULL);
    CREATE INDEX scores_by_operation ON scores (operation);
    CREATE TABLE comparisons (operation INTEGER PRIMARY KEY, body TEXT NOT NULL);
    """,
)
# By version, the work that follows its script in the same transaction.
CONVERSIONS = {3: to_layers.convert}
# These grow for as long as a cluster is used, and reading them whole would slow every start.
HISTORY = ("events", "logs", "releases", "benches", "verdicts", "progress", "items", "scores")
PAGES_CHECKED_WHOLE = 500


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
        _look_for_damage(database)
        database.execute("PRAGMA journal_mode = WAL")
        # The controller may be a Spark, and Sparks lose power.
        database.execute("PRAGMA synchronous = FULL")
        for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
            database.executescript(f"BEGIN; {script} PRAGMA user_version = {number};")
            with database, reading("a record of the earlier format"):
                if convert := CONVERSIONS.get(number):
                    convert(database)
        check_what_is_acted_on(database)
    except (sqlite3.Error, OSError) as error:
        raise SparkctlError(f"cannot open {path}: {error}; {remedy_for(error)}") from error
    return database


def _look_for_damage(database: sqlite3.Connection) -> None:
    """Check all of a small database. In a large one, skip the history, which is only appended to."""
    parts = ["1"]
    if database.execute("PRAGMA page_count").fetchone()[0] > PAGES_CHECKED_WHOLE:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        parts = sorted(tables.difference(HISTORY))
        for table in tables.intersection(HISTORY):
            database.execute(f"SELECT * FROM {table} ORDER BY rowid DESC LIMIT 1").fetchall()
    for part in parts:
        if (verdict := database.execute(f"PRAGMA quick_check({part})").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()[:40]))


def remedy_for(error: Exception) -> str:
    """Give advice for an error, so that nobody throws a sound database away because its disk is full."""
    if isinstance(error, OSError | sqlite3.OperationalError):
        return "see that its disk has room and can be written to"
    return (
        "it is damaged, so run `sparkctl daemon stop`, move the file away, and adopt what is running "
        "with `sparkctl up PROFILE --take-over`, where PROFILE is the profile that was up"
    )

"""A database that may be lost. It has a thread of its own, and is begun again if it is deleted or damaged."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from sparkctl.errors import SparkctlError

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

FORMAT = 1
BUSY_TIMEOUT = 2.0
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Unavailable(SparkctlError):
    """The database cannot be used just now. Nothing but its own records depends on it."""


class Damaged(sqlite3.DatabaseError):
    """A row cannot be read. SQLite has no checksums, so it does not notice that itself."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


class ExpendableDatabase:
    def __init__(self, path: Path, schema: str) -> None:
        self.path, self._schema = path, schema
        self.set_aside: Path | None = None
        """Where a damaged file was moved to."""
        self._thread = ThreadPoolExecutor(1, path.stem)
        self._open: tuple[sqlite3.Connection, int] | None = None

    async def run(self, work: Work[T]) -> T:
        """Do the work as one transaction, after all that was asked for before it."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self.run_here, work)

    def run_here(self, work: Work[T]) -> T:
        """The same, for a program that has no event loop."""
        try:
            try:
                return self._transaction(work)
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                # SQLite's complaint about a damaged schema quotes it, and Python then cannot read the complaint.
                is_garbled = isinstance(error, UnicodeDecodeError)
                if not is_garbled and getattr(error, "sqlite_errorcode", 0) & 0xFF not in DAMAGED:
                    raise
                self._begin_again()
                return self._transaction(work)
        except Unavailable:
            raise
        except Exception as error:  # damage that SQLite does not notice can raise anything in the work
            self.close()
            reason = error.strerror if isinstance(error, OSError) else error
            raise Unavailable(
                f"cannot use {self.path}: {reason}; see that its disk has room and can be written to, or delete it"
            ) from error

    def close(self) -> None:
        opened, self._open = self._open, None
        if opened:
            opened[0].close()

    def _transaction(self, work: Work[T]) -> T:
        with self._connection() as database:
            return work(database)

    def _connection(self) -> sqlite3.Connection:
        with contextlib.suppress(FileNotFoundError):
            if self._open and self.path.stat().st_ino == self._open[1]:
                return self._open[0]
        self.close()
        if not self.path.exists():
            self._remove_journal()
            self.path.touch(0o600)
        database = sqlite3.connect(self.path, timeout=BUSY_TIMEOUT, check_same_thread=False)
        self._open = database, self.path.stat().st_ino
        if (found := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            self.close()
            raise Unavailable(
                f"cannot use {self.path}: a newer sparkctl wrote it (format {found}, and this one reads {FORMAT}); "
                "upgrade sparkctl, or delete it"
            )
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        if found < FORMAT:
            database.executescript(f"BEGIN IMMEDIATE; {self._schema} PRAGMA user_version = {FORMAT}; COMMIT")
        return database

    def _begin_again(self) -> None:
        self.close()
        self.set_aside = self.path.with_name(f"{self.path.name}.damaged")
        os.replace(self.path, self.set_aside)

    def _remove_journal(self) -> None:
        for suffix in ("-wal", "-shm"):
            self.path.with_name(self.path.name + suffix).unlink(missing_ok=True)

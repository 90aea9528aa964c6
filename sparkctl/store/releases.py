"""The releases: each one's pinned body, which never changes, and what has been learnt about it."""

import functools
import json
import sqlite3
from collections.abc import Collection

from sparkctl.clock import WallClock
from sparkctl.plan.release import Release
from sparkctl.store.records import Mark, Measured, ReleaseEntry
from sparkctl.wire.codec import decode, encode


class Releases:
    def __init__(self, database: sqlite3.Connection, now: WallClock) -> None:
        self._db, self._now = database, now
        self.read = functools.lru_cache(maxsize=32)(self._read)
        # Of each body as this version would write it, since an older one knew fewer settings.
        self._hash = functools.lru_cache(maxsize=4096)(lambda one: hash(self._read(one).model_dump_json()))

    def add(self, release: Release) -> int:
        """Store a release. One with the same settings, builds and hosts as before keeps its number and its mark."""
        body = release.model_dump_json()
        query = "SELECT id FROM releases WHERE profile = ? ORDER BY id"
        for (number,) in self._db.execute(query, (release.profile,)).fetchall():
            if self._hash(number) == hash(body) and self.read(number).model_dump_json() == body:
                return int(number)
        new = "INSERT INTO releases (created, used, profile, trial, body) VALUES (?, 0, ?, ?, ?)"
        return self._db.execute(new, (self._now(), release.profile, release.trial, body)).lastrowid or 0

    def _read(self, number: int) -> Release:
        body = self._db.execute("SELECT body FROM releases WHERE id = ?", (number,)).fetchone()[0]
        return Release.model_validate(json.loads(body))

    def entries(self, only: int | None = None, limit: int | None = None) -> list[ReleaseEntry]:
        """List the releases, newest first."""
        columns = "id, profile, created, used, trial, mark, measured"
        where = "" if only is None else f"WHERE id = {int(only)}"
        query = f"SELECT {columns} FROM releases {where} ORDER BY id DESC LIMIT ?"
        return [_entry(*row) for row in self._db.execute(query, (limit or -1,))]

    def entry(self, number: int) -> ReleaseEntry:
        return self.entries(number)[0]

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM releases").fetchone()[0])

    def use(self, number: int) -> None:
        self._db.execute("UPDATE releases SET used = ? WHERE id = ?", (self._now(), number))

    def mark(self, number: int, mark: Mark) -> None:
        self._db.execute("UPDATE releases SET mark = ? WHERE id = ?", (mark, number))

    def measure(self, number: int, group: str, figures: Measured) -> None:
        measured = json.dumps(encode(self.entry(number).measured | {group: figures}))
        self._db.execute("UPDATE releases SET measured = ? WHERE id = ?", (measured, number))

    def forget_all_but(self, kept: Collection[int]) -> None:
        self._db.execute(f"DELETE FROM releases WHERE id NOT IN ({', '.join(map(str, kept))})")
        for table in ("verdicts", "benches"):
            self._db.execute(f"DELETE FROM {table} WHERE release NOT IN (SELECT id FROM releases)")


def _entry(
    number: int, profile: str, created: float, used: float, trial: int, mark: str | None, measured: str
) -> ReleaseEntry:
    figures = {name: decode(Measured, own) for name, own in json.loads(measured).items()}
    return ReleaseEntry(number, profile, created, used, bool(trial), Mark(mark) if mark else None, figures)

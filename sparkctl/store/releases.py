"""The releases: each one's pinned body, which only a node's new name changes, and what has been learnt about it."""

import functools
import json
import sqlite3
from collections.abc import Collection, Iterable, Sequence

from sparkctl.plan.release import Release
from sparkctl.store.records import Mark, Measured, ReleaseEntry
from sparkctl.store.soundness import reading
from sparkctl.store.steady_clock import SteadyClock
from sparkctl.wire.codec import decode, encode


class Releases:
    def __init__(self, database: sqlite3.Connection, clock: SteadyClock) -> None:
        self._db, self._clock = database, clock
        self.read = functools.lru_cache(maxsize=64)(self._read)
        self._hash = functools.lru_cache(maxsize=4096)(lambda one: hash(_comparable(self._read(one))))

    def forget_bodies(self) -> None:
        self.read.cache_clear()
        self._hash.cache_clear()

    def find(self, release: Release) -> int | None:
        """Find the release with the same settings, builds and hosts."""
        body = _comparable(release)
        query = "SELECT id FROM releases WHERE profile = ? ORDER BY used DESC"
        for (number,) in self._db.execute(query, (release.profile,)).fetchall():
            if self._hash(number) == hash(body) and _comparable(self.read(number)) == body:
                return int(number)
        return None

    def add(self, release: Release) -> int:
        """Store a release. One that is stored already keeps its number and its mark."""
        new = "INSERT INTO releases (created, used, profile, trial, role, body) VALUES (?, 0, ?, ?, ?, ?)"
        values = (self._clock.wall(), release.profile, release.trial, release.role, release.model_dump_json())
        number = self.find(release) or self._db.execute(new, values).lastrowid or 0
        if release.overrides:
            overrides = json.dumps(release.overrides)
            self._db.execute("UPDATE releases SET overrides = ? WHERE id = ?", (overrides, number))
        return number

    def _read(self, number: int) -> Release:
        with reading(f"release {number}"):
            body = self._db.execute("SELECT body FROM releases WHERE id = ?", (number,)).fetchone()[0]
            return Release.model_validate(json.loads(body))

    def entries(self, only: int | None = None, limit: int | None = None) -> list[ReleaseEntry]:
        """List the releases, newest first."""
        columns = "id, profile, created, used, trial, mark, measured, role, replaced_by, overrides, notes"
        where = "" if only is None else f"WHERE id = {int(only)}"
        query = f"SELECT {columns} FROM releases {where} ORDER BY id DESC LIMIT ?"
        with reading("the list of releases"):
            return [_entry(*row) for row in self._db.execute(query, (limit or -1,))]

    def entry(self, number: int) -> ReleaseEntry:
        return self.entries(number)[0]

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM releases").fetchone()[0])

    def use(self, number: int, when: float | None = None) -> None:
        when = self._clock.now() if when is None else when
        self._db.execute("UPDATE releases SET used = ? WHERE id = ?", (when, number))

    def set_notes(self, number: int, notes: Sequence[str]) -> None:
        self._db.execute("UPDATE releases SET notes = ? WHERE id = ?", (json.dumps(notes), number))

    def mark(self, number: int, mark: Mark, replaced_by: int | None = None) -> None:
        self._db.execute(
            "UPDATE releases SET mark = ?, replaced_by = ? WHERE id = ?", (mark, replaced_by, number)
        )

    def fallbacks(self, number: int) -> list[Release]:
        """Return the release's fallback profile, pinned once for each set of nodes that it could run on."""
        (text,) = self._db.execute("SELECT fallbacks FROM releases WHERE id = ?", (number,)).fetchone()
        with reading(f"the fallback of release {number}"):
            return _parsed(text)

    def set_fallbacks(self, number: int, releases: Iterable[Release]) -> None:
        text = json.dumps([release.model_dump(mode="json") for release in releases])
        self._db.execute("UPDATE releases SET fallbacks = ? WHERE id = ?", (text, number))

    def measure(self, number: int, group: str, figures: Measured) -> None:
        measured = json.dumps(encode(self.entry(number).measured | {group: figures}))
        self._db.execute("UPDATE releases SET measured = ? WHERE id = ?", (measured, number))

    def forget_all_but(self, kept: Collection[int]) -> None:
        """Forget the other releases, unless the owner has written a note on one."""
        self._db.execute(
            f"DELETE FROM releases WHERE notes = '[]' AND id NOT IN ({', '.join(map(str, kept))})"
        )
        for table in ("verdicts", "benches"):
            self._db.execute(f"DELETE FROM {table} WHERE release NOT IN (SELECT id FROM releases)")


@functools.lru_cache(maxsize=8)
def _parsed(text: str) -> list[Release]:
    return [Release.model_validate(body) for body in json.loads(text)]


def _comparable(release: Release) -> str:
    """Write a release as this version would. An older one knew fewer settings, and put `base` in every release."""
    return release.alone().model_dump_json()


@functools.lru_cache(maxsize=1024)
def _entry(
    number: int,
    profile: str,
    created: float,
    used: float,
    trial: int,
    mark: str | None,
    measured: str,
    role: str,
    replaced_by: int | None,
    *lists: str,
) -> ReleaseEntry:
    figures = {name: decode(Measured, own) for name, own in json.loads(measured).items()}
    return ReleaseEntry(
        number,
        profile,
        created,
        used,
        bool(trial),
        Mark(mark) if mark else None,
        figures,
        role,
        replaced_by,
        *(tuple(json.loads(one)) for one in lists),
    )

"""What `test` and `bench` found, kept for as long as the release that they were run on."""

import dataclasses
import json
import sqlite3
from collections.abc import Iterator

from sparkctl.store.result_records import Bench, CheckOutcome
from sparkctl.store.soundness import reading
from sparkctl.wire.codec import decode, encode

# Of each release and workload, and as many again of those that are no baseline.
KEPT_BENCHES = 20


class Results:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def save_verdict(self, release: int, group: str, verdict: CheckOutcome) -> None:
        row = (release, group, verdict.key, json.dumps(encode(verdict)))
        self._db.execute("REPLACE INTO verdicts VALUES (?, ?, ?, ?)", row)

    def verdicts(self, release: int, group: str) -> dict[str, CheckOutcome]:
        """Return the last result of each check."""
        query = "SELECT name, body FROM verdicts WHERE release = ? AND workload = ?"
        rows = self._db.execute(query, (release, group))
        with reading(f"a verdict on release {release}"):
            return {name: decode(CheckOutcome, json.loads(body)) for name, body in rows}

    def add_bench(self, bench: Bench) -> Bench:
        kind = (bench.release, bench.workload, bench.is_sound)
        new = "INSERT INTO benches (release, workload, sound, body) VALUES (?, ?, ?, ?)"
        number = self._db.execute(new, (*kind, json.dumps(encode(bench)))).lastrowid or 0
        alike = "SELECT id FROM benches WHERE release = ? AND workload = ? AND sound = ? ORDER BY id DESC"
        self._db.execute(f"DELETE FROM benches WHERE id IN ({alike} LIMIT -1 OFFSET {KEPT_BENCHES})", kind)
        return dataclasses.replace(bench, id=number)

    def benches(self, release: int) -> list[Bench]:
        """List the benches, newest first."""
        return list(self._select("WHERE release = ? ORDER BY id DESC", release))

    def all_benches(self) -> Iterator[Bench]:
        return self._select("ORDER BY id")

    def tested(self) -> list[tuple[int, str]]:
        """List each release and workload that has a verdict."""
        return self._db.execute("SELECT DISTINCT release, workload FROM verdicts").fetchall()

    def baselines(self, group: str, profile: str) -> Iterator[Bench]:
        """List benches to compare with. Those of known-good releases come first.

        Then it goes by this workload's name, since another may be another model, by this profile, and by recency.
        """
        return self._select(
            "JOIN releases ON releases.id = release WHERE sound AND mark IS NOT 'bad' "
            "ORDER BY mark IS NULL, workload != ?, profile != ?, used DESC, release, benches.id DESC",
            group,
            profile,
        )

    def _select(self, clause: str, *values: object) -> Iterator[Bench]:
        rows = self._db.execute(f"SELECT benches.id, benches.body FROM benches {clause}", values).fetchall()
        for number, body in rows:
            with reading(f"bench {number}"):
                bench = decode(Bench, json.loads(body))
            yield dataclasses.replace(bench, id=number)

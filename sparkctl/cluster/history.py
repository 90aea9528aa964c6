"""What the daemon remembers: each node's last minutes and the last day's incidents in memory, and the rest on disk."""

import asyncio
import collections
import contextlib
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from sparkctl.cluster.problems import Problems
from sparkctl.home import Home
from sparkctl.store.expendable import ExpendableDatabase, Unavailable, Work
from sparkctl.store.history import incidents, series
from sparkctl.store.history.records import Incident
from sparkctl.store.history.series import Reading
from sparkctl.store.renaming import rename_in_column
from sparkctl.tasks import Changes
from sparkctl.wire.recording import LEAD_UP, Entry

T = TypeVar("T")

# Clocks that NTP keeps agree better than a reply's delay can show.
SAME_CLOCK = 1.0
MAX_WAITING = 100_000


class NodeRecording:
    """The end of one node's recording, with its times moved to the controller's clock."""

    def __init__(self) -> None:
        self.entries: collections.deque[Entry] = collections.deque()
        self.heard: float | None = None
        self.offset = 0.0
        """What turns the node's time into the controller's."""

    def compare_clocks(self, asked: float, nodes_time: float, answered: float) -> None:
        """The node read its clock between the question and the answer, and a freeze may have delayed the answer."""
        if asked - SAME_CLOCK <= nodes_time <= answered + SAME_CLOCK:
            self.offset = 0.0
        elif not asked - SAME_CLOCK <= nodes_time + self.offset <= answered + SAME_CLOCK:
            self.offset = answered - nodes_time

    def by_our_clock(self, entry: Entry) -> Entry:
        if not self.offset:
            return entry
        kernel = entry.kernel and replace(entry.kernel, time=entry.kernel.time + round(self.offset))
        return replace(entry, time=entry.time + self.offset, kernel=kernel)

    def add(self, entries: Iterable[Entry]) -> None:
        self.entries.extend(entries)
        while self.entries and abs(self.entries[-1].time - self.entries[0].time) > LEAD_UP:
            self.entries.popleft()


class History:
    def __init__(self, home: Home, problems: Problems) -> None:
        self._problems = problems
        self._database = ExpendableDatabase(home.history, series.SCHEMA + incidents.SCHEMA)
        self.recordings: dict[str, NodeRecording] = collections.defaultdict(NodeRecording)
        self.incidents: dict[int, Incident] = {}
        """Those of the last day, and older ones that have not ended."""
        self.readings = collections.deque[Reading](maxlen=MAX_WAITING)
        self.latest: dict[str, dict[str, float]] = {}
        """The newest figures of each workload that serves."""
        self.positions: dict[str, int] = {}
        """Like `readings`, these wait for the next flush."""
        self.copied: dict[str, int] = {}
        """The number of the last entry that was taken from each node."""
        self._switches: list[tuple[float, str]] = []
        self.recorded = Changes()
        """A node has recorded something other than its memory."""
        self.switched = Changes()
        self._writes: set[asyncio.Task[None]] = set()

    def note_switch(self, time: float, text: str) -> None:
        self._switches.append((time, text))
        self.switched.announce()

    def rename_nodes(self, names: Mapping[str, str]) -> None:
        def new(name: str) -> str:
            return names.get(name, name)

        def write(database: sqlite3.Connection) -> None:
            rename_in_column(database, "series", "node", new)
            rename_in_column(database, "positions", "name", new)

        recordings = {new(name): one for name, one in self.recordings.items() if one.heard}
        self.recordings = collections.defaultdict(NodeRecording, recordings)
        self.readings = collections.deque(
            (one._replace(node=new(one.node)) for one in self.readings), MAX_WAITING
        )
        self.positions = {new(name): number for name, number in self.positions.items()}
        self.copied = {new(name): number for name, number in self.copied.items()}
        self.write_soon(write)

    async def run(self, work: Work[T]) -> T:
        """Use the database, in its own thread. `status` shows a failure, which is raised as `Unavailable`."""
        try:
            result = await self._database.run(work)
        except Unavailable as error:
            self._problems.set("history", f"the history is not being kept: {error}")
            raise
        aside = self._database.set_aside
        damaged = f"the history was damaged and has begun again; delete {aside} to clear this note"
        self._problems.set("history", damaged if aside and aside.exists() else None)
        return result

    def write_soon(self, work: Work[None]) -> None:
        """Queue a write, for a caller that must not wait for a disk. Writes keep their order."""

        async def write() -> None:
            with contextlib.suppress(Unavailable):
                await self.run(work)

        self._writes.add(task := asyncio.create_task(write()))
        task.add_done_callback(self._writes.discard)

    async def flush(self) -> None:
        readings, switches, positions = list(self.readings), self._switches, self.positions
        self.readings.clear()
        self._switches, self.positions = [], {}

        def write(database: sqlite3.Connection) -> None:
            series.add(database, readings)
            series.add_switches(database, switches)
            series.set_positions(database, positions)

        if readings or switches:
            await self.run(write)

    def close(self) -> None:
        self._database.close()

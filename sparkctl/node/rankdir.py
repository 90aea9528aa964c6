"""A rank's folder on the node, and what it says about the rank right now."""

import contextlib
import os
from pathlib import Path

from sparkctl.node import files, host, processes
from sparkctl.node.keeper import RANK_VARIABLE
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.ranks import FORMAT, Rank, RankSpec


class RankDir:
    def __init__(self, rank: str) -> None:
        self.id = rank
        self.path = host.state_dir() / "ranks" / rank
        self.log = self.path / "log"
        self.loading = self.path / "loading"
        self.cleared = self.path / "cleared"
        self.evicted = self.path / "evicted.json"

    def spec(self) -> RankSpec:
        stored = files.read_json(self.path / "spec.json")
        if stored is None:
            raise host.NodeError(f"the node keeps no record of rank {self.id}")
        if stored["format"] > FORMAT:
            raise host.NodeError(f"{self.path} was written by a newer sparkctl; upgrade this one")
        return decode(RankSpec, stored)

    def save(self, spec: RankSpec) -> None:
        files.write_json(self.path / "spec.json", encode(spec))

    def exists(self) -> bool:
        return files.read_json(self.path / "spec.json") is not None

    def has(self, record: str) -> bool:
        return os.path.lexists(self.path / record)

    def is_kept(self) -> bool:
        return files.is_locked(self.path / "keeper.lock")

    def rebooted(self) -> bool:
        started = files.read_json(self.path / "started.json")
        return started is None or started["boot_id"] != host.boot_id()

    def engine_pid(self) -> int | None:
        """A native rank's main process, while it lives."""
        record = files.read_json(self.path / "process.json")
        if record and not self.rebooted() and processes.is_alive(record["pid"], record["since"]):
            return int(record["pid"])
        return None

    def native_pids(self, table: list[processes.Process]) -> set[int]:
        record = files.read_json(self.path / "process.json")
        if not record or self.rebooted():
            return set()
        if self.is_kept():
            return processes.family([record["keeper"]], table) - {record["keeper"]}
        if self.has("exit.json"):
            return set()
        # Its keeper was killed, so the orphans went to init.
        roots = [entry.pid for entry in table if processes.has_variable(entry.pid, RANK_VARIABLE, self.id)]
        return processes.family([*roots, *filter(None, [self.engine_pid()])], table)

    def describe(self) -> Rank:
        spec = self.spec()
        # The keeper writes the exit and then leaves, so look in the same order that it cannot slip through.
        kept = self.is_kept()
        ended = files.read_json(self.path / "exit.json")
        rebooted = not ended and self.rebooted()
        if ended or rebooted:
            running = False
        elif spec.container:
            running = True  # until Docker says otherwise
        else:
            running = kept or self.engine_pid() is not None or not self.has("process.json")
        settled = rebooted or (bool(ended) and not kept)
        return Rank(
            id=self.id,
            labels=spec.labels,
            running=running,
            gone=self.cleared.exists() or (settled and not spec.container),
            started=(files.read_json(self.path / "started.json") or {}).get("time", 0.0),
            ended=ended["time"] if ended else None,
            exit_code=ended["code"] if ended else None,
            rebooted=rebooted,
            baseline=spec.baseline,
            evicted=files.read_json(self.evicted),
        )


def all_ranks() -> list[RankDir]:
    specs = sorted(Path(host.state_dir(), "ranks").glob("*/spec.json"))
    return [rank for spec in specs if (rank := RankDir(spec.parent.name)).exists()]


def uncleared() -> list[RankDir]:
    """The ranks that nobody has stopped yet, running or not."""
    ranks = (RankDir(name) for name, cleared in times_cleared().items() if cleared is None)
    return [rank for rank in ranks if rank.exists()]


def times_cleared() -> dict[str, float | None]:
    """When each rank was cleared. It is asked several times for each item of a job, so it makes no `Path`."""
    folder = f"{host.state_dir()}/ranks"
    times = dict.fromkeys(sorted(os.listdir(folder)) if os.path.isdir(folder) else ())
    for name in times:
        with contextlib.suppress(OSError):
            times[name] = os.stat(f"{folder}/{name}/cleared").st_mtime
    return times

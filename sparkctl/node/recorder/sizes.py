"""The largest processes and those that grow fastest, ours or not."""

import collections
import heapq
import os
from collections.abc import Callable, Mapping, Sequence

from sparkctl.node import host
from sparkctl.wire.facts import GpuProcess
from sparkctl.wire.recording import ProcessSize

MIB = 2**20
PAGE = os.sysconf("SC_PAGE_SIZE")
LISTED = 3
SMALLEST = 64 * MIB
GROWTH_WINDOW, GROWTH_STEP = 60.0, 10.0
MAX_NAME_LENGTH = 32


class Sizes:
    def __init__(self, give_way: Callable[[], None] = lambda: None) -> None:
        self._give_way = give_way
        self._proc = str(host.host_path("/proc"))
        self._kernel_threads: set[str] = set()
        self._earlier: collections.deque[tuple[float, dict[int, int]]] = collections.deque()

    def ordinary(self) -> dict[int, int]:
        """What each process holds off the GPU. `statm` is the cheapest file that says so, and takes no lock."""
        pids = set(filter(str.isdecimal, os.listdir(self._proc)))
        self._kernel_threads &= pids
        found = {}
        for pid in pids - self._kernel_threads:
            self._give_way()
            try:
                file = os.open(f"{self._proc}/{pid}/statm", os.O_RDONLY)
                try:
                    size, resident, shared = os.read(file, 128).split()[:3]
                finally:
                    os.close(file)
                held = (int(resident) - int(shared)) * PAGE
            except (OSError, ValueError):
                continue
            if size == b"0":
                self._kernel_threads.add(pid)
            elif held >= MIB:
                found[int(pid)] = held
        return found

    def notable(
        self, now: float, ordinary: Mapping[int, int], on_gpu: Sequence[GpuProcess], owners: Mapping[int, str]
    ) -> tuple[ProcessSize, ...]:
        """The fastest growing come first."""
        sizes = dict(ordinary)
        for process in on_gpu:
            sizes[process.pid] = sizes.get(process.pid, 0) + (process.memory or 0)
        sizes = {pid: size // MIB * MIB for pid, size in sizes.items() if size >= SMALLEST}
        if not self._earlier or now - self._earlier[-1][0] >= GROWTH_STEP:
            self._earlier.append((now, sizes))
        while now - self._earlier[0][0] > GROWTH_WINDOW:
            self._earlier.popleft()
        grown = {pid: max(0, size - self._earlier[0][1].get(pid, 0)) for pid, size in sizes.items()}
        fastest = [pid for pid in heapq.nlargest(LISTED, grown, grown.__getitem__) if grown[pid] >= SMALLEST]
        listed = dict.fromkeys([*fastest, *heapq.nlargest(LISTED, sizes, sizes.__getitem__)])
        titles = {process.pid: process.name for process in on_gpu}
        return tuple(
            ProcessSize(pid, self._name(pid, titles.get(pid, "")), sizes[pid], grown[pid], owners.get(pid))
            for pid in listed
        )

    def _name(self, pid: int, title: str) -> str:
        """A title that a program gave itself may go on with its arguments."""
        name = host.read(f"{self._proc}/{pid}/comm") or os.path.basename(title.partition(" ")[0])
        return name.partition(" ")[0][:MAX_NAME_LENGTH] or "?"

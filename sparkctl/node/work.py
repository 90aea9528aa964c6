"""Reads the signs of work that a starting rank gives besides its log."""

import re
from collections.abc import Callable, Collection
from typing import Any

from sparkctl.node import caches, host, processes
from sparkctl.node.memory import read_memory
from sparkctl.node.rank_processes import ranks_by_pid
from sparkctl.node.rankdir import RankDir
from sparkctl.wire.work import ReadWork, Work

COMPILER = re.compile(r"ninja|nvcc|cicc|ptxas|cudafe\+\+|fatbinary|nvlink|cc1|cc1plus|gcc|[cg]\+\+|clang.*")
# InfiniBand's counters go in words of four bytes.
COUNTERS = (
    ("/sys/class/net", "*/statistics/[rt]x_bytes", 1),
    ("/sys/class/infiniband", "*/ports/1/counters/port_*_data", 4),
)


def read(request: ReadWork) -> Work:
    pids = [pid for pid, rank in ranks_by_pid().items() if rank == request.rank]
    names = {found.name for found in map(processes.process, pids) if found}
    folder, memory = RankDir(request.rank).spec().cache, read_memory()
    return Work(
        compilers=tuple(sorted(filter(COMPILER.fullmatch, names))),
        disk=_disk_bytes(pids),
        network=_network_bytes(),
        cache=caches.size_of(folder) if folder else 0,
        available=memory.available if memory else None,
    )


def _disk_bytes(pids: Collection[int]) -> int:
    """A container's root hides its own counters, and then those of its control group stand in."""
    own = [text for pid in pids if (text := host.read(f"/proc/{pid}/io"))]
    if own or not pids:
        return _total(r"^(?:rchar|read_bytes|write_bytes): (\d+)$", "\n".join(own))
    group = re.search(r"^0::(/.*)$", host.read(f"/proc/{min(pids)}/cgroup") or "", re.MULTILINE)
    counters = host.read(host.host_path(f"/sys/fs/cgroup{group[1]}/io.stat")) if group else None
    return _total(r"\b[rw]bytes=(\d+)", counters or "")


def _network_bytes() -> int:
    return sum(
        unit * _total(r"^(\d+)$", host.read(file) or "")
        for folder, pattern, unit in COUNTERS
        for file in host.host_path(folder).glob(pattern)
        if file.parent.parent.name != "lo"
    )


def _total(pattern: str, text: str) -> int:
    return sum(map(int, re.findall(pattern, text, re.MULTILINE)))


HANDLERS: dict[type, Callable[[Any], object]] = {ReadWork: read}

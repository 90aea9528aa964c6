"""Says which rank each process on the node belongs to."""

import contextlib

from sparkctl.node import containers, host, processes
from sparkctl.node.rankdir import RankDir, uncleared

_container_pids: dict[str, int] = {}


def ranks_by_pid() -> dict[int, str]:
    ranks = uncleared()
    table = processes.table() if ranks else []
    found: dict[int, str] = {}
    for rank in ranks:
        name = rank.spec().container
        pids = pids_in_container(rank, name, table) if name else rank.native_pids(table)
        found |= dict.fromkeys(pids, rank.id)
    return found


def pids_in_container(rank: RankDir, name: str, table: list[processes.Process]) -> set[int]:
    if not rank.describe().running:
        return set()
    if not _container_pids.get(name):
        with contextlib.suppress(host.NodeError):
            _container_pids[name] = (containers.state(name) or {}).get("Pid", 0)
    return processes.family(filter(None, [_container_pids.get(name)]), table)


def forget_container(name: str) -> None:
    _container_pids.pop(name, None)

"""Waits until the node's ranks, guard or controller change, and then reports the node's state."""

import os
import time
import zlib

from sparkctl.node import controller, files, host, memory, ranks
from sparkctl.node.guard import lifecycle as guard
from sparkctl.node.guard import records
from sparkctl.node.waiting import wait_until
from sparkctl.wire.requests import NodeState, WatchNode

POLL_INTERVAL = 0.25
# A file's time moves in steps, so a change just after another may leave it the same.
COARSE_NS = 50_000_000


def watch(request: WatchNode) -> NodeState:
    offset = records.size() if request.guard_offset is None else request.guard_offset
    if not request.wait:
        return _look(offset)
    detector, state = ChangeDetector(), _look(offset)

    def has_changed() -> bool:
        nonlocal detector, state
        if detector.may_have_changed():
            detector, state = ChangeDetector(), _look(offset)
        return state.mark != request.mark or state.guard_offset != offset

    changed = wait_until(has_changed, request.wait, quickest=POLL_INTERVAL, slowest=POLL_INTERVAL)
    return state if changed else _look(offset)


def _look(offset: int) -> NodeState:
    current, guarded, obeyed = ranks.current(), guard.is_alive(), controller.described()
    mark = f"{zlib.crc32(repr((current, guarded, obeyed and obeyed.cluster)).encode()):x}"
    said, offset = records.since(offset)
    return NodeState(mark, current, memory.read_memory(), said, offset, host.boot_id(), guarded, obeyed)


class ChangeDetector:
    """Notices a change from folders' times and locks, at a tenth of the cost of reading the state.

    Every change to a rank writes a file or frees a lock.
    """

    def __init__(self) -> None:
        state = str(host.state_dir())
        names = os.listdir(f"{state}/ranks") if os.path.isdir(f"{state}/ranks") else []
        folders = [f"{state}/ranks/{name}" for name in names]
        uncleared = [folder for folder in folders if not os.path.lexists(f"{folder}/cleared")]
        self._paths = [state, f"{state}/ranks", *uncleared, *map(str, records.paths())]
        self._locks = [f"{state}/guard.lock", *(f"{folder}/keeper.lock" for folder in uncleared)]
        self._first = self._read()
        times, (_, *kept) = self._first
        # A rank that has lost its keeper ends without a sign.
        is_kept = all(
            held or os.path.lexists(f"{folder}/exit.json")
            for folder, held in zip(uncleared, kept, strict=True)
        )
        self._are_enough = is_kept and time.time_ns() - max(times) > COARSE_NS

    def may_have_changed(self) -> bool:
        return not self._are_enough or self._read() != self._first

    def _read(self) -> tuple[list[int], list[bool]]:
        return list(map(_changed_at, self._paths)), list(map(files.is_locked, self._locks))


def _changed_at(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0

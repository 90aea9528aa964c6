"""The memory guard: one process on each node, for as long as a rank runs there.

While weights load it drops the page cache whenever free memory runs low, because loading refills the
cache and the GPU driver fails rather than wait for the kernel to reclaim it. Once every rank is ready it
leaves the cache alone: a drop then would make the engine fault its own pages back in.
"""

import contextlib
import json
import os
import time
from pathlib import Path

from sparkctl.node import files, host
from sparkctl.node.detach import detach, wait_until
from sparkctl.node.memory import drop_caches, read_memory
from sparkctl.node.rankdir import RankDir, uncleared
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.facts import Memory
from sparkctl.wire.guard import GuardRecord, GuardSettings

GIB = 2**30
# One fleet's launches stopped failing when it dropped the cache below this much free memory.
LOW_FREE = 8 * GIB
WORTH_DROPPING = 1 * GIB
WHILE_LOADING = 0.1
AT_REST = 1.0
BETWEEN_DROPS = 1.0
# How long it stays for a rank that is about to start.
ARMED_FOR = 120.0
LONGEST_RECORD = 2**20


def _file(name: str) -> Path:
    return host.state_dir() / f"guard.{name}"


def arm() -> bool:
    _file("armed").touch()
    for _ in range(2):  # one that is just leaving still holds the lock
        if files.is_locked(_file("lock")):
            return True
        detach("guard", unit=f"sparkctl-guard-{time.time_ns()}")
        wait_until(lambda: files.is_locked(_file("lock")), 10.0)
    return files.is_locked(_file("lock"))


def is_alive() -> bool:
    return files.is_locked(_file("lock"))


def store(settings: GuardSettings) -> None:
    files.write_json(_file("settings"), encode(settings))


def revive() -> bool:
    if not is_alive() and any(map(_is_running, uncleared())):
        rank_started()
        return is_alive()
    return True


def rank_started() -> None:
    """From here on the rank itself keeps the guard alive."""
    arm()
    _file("armed").unlink(missing_ok=True)


def should_drop(memory: Memory) -> bool:
    return memory.free < LOW_FREE and memory.cached >= WORTH_DROPPING


def stand_guard() -> None:
    held = _take_post()
    next_drop, as_root = 0.0, True
    while held is not None:
        ranks = [rank for rank in uncleared() if _is_running(rank)]
        if not ranks and not _is_armed():
            os.close(held)
            # A rank that started just now saw the lock held and started no other guard.
            held = _take_post() if _is_armed() or any(map(_is_running, uncleared())) else None
            continue
        loading = [rank for rank in ranks if rank.loading.exists()]
        memory = read_memory()
        if loading and memory and should_drop(memory) and time.monotonic() >= next_drop:
            # Each refused sudo is an entry in the node's security log, so it is tried once for a load.
            as_root = _drop(loading, memory, as_root)
            next_drop = time.monotonic() + BETWEEN_DROPS
        as_root = as_root or not loading
        time.sleep(WHILE_LOADING if loading or not ranks else AT_REST)


def _take_post() -> int | None:
    # Someone who only looks at the lock holds it for an instant.
    for _ in range(5):
        if (held := files.lock(_file("lock"), wait=False)) is not None:
            return held
        time.sleep(0.005)
    return None


def _is_running(rank: RankDir) -> bool:
    try:
        return rank.describe().running
    except host.NodeError:
        return False


def _is_armed() -> bool:
    try:
        return time.time() - _file("armed").stat().st_mtime < ARMED_FOR
    except OSError:
        return False


def _drop(loading: list[RankDir], memory: Memory, as_root: bool) -> bool:
    drop = drop_caches([path for rank in loading for path in rank.spec().weights], try_root=as_root)
    if drop.freed >= WORTH_DROPPING:
        message = f"{memory.free / GIB:.1f} GiB was free during the load; {drop.describe()}"
        _record(GuardRecord(time.time(), "drop-caches", message))
    return drop.as_root


def _record(record: GuardRecord) -> None:
    path = _file("jsonl")
    with contextlib.suppress(OSError):  # a full disk must not end the guard
        full = path.exists() and path.stat().st_size > LONGEST_RECORD
        with path.open("w" if full else "a") as file:
            file.write(json.dumps(encode(record)) + "\n")


def records_size() -> int:
    try:
        return _file("jsonl").stat().st_size
    except OSError:
        return 0


def records_since(offset: int) -> tuple[tuple[GuardRecord, ...], int]:
    size = records_size()
    offset = offset if offset <= size else 0
    if offset == size:
        return (), size
    with _file("jsonl").open("rb") as file:
        file.seek(offset)
        lines = file.read(size - offset).splitlines()
    found = []
    for line in lines:
        with contextlib.suppress(ValueError, TypeError):  # cut short by a power loss
            found.append(decode(GuardRecord, json.loads(line)))
    return tuple(found), size

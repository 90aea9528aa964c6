"""Finds a Spark's or a container's processes again, however they have detached themselves.

The mark is the value of a resource limit that has no effect here. Unlike an environment variable or
a process group, it survives `env -i` and setsid, and it needs no root.
"""

import os
import resource
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

SPARK = 10  # RLIMIT_LOCKS, which Linux has ignored since 2.4
CONTAINER = resource.RLIMIT_RTTIME  # only concerns real-time scheduling


def set_mark(kind: int, mark: int) -> None:
    """Marks this process and all that it starts from now on."""
    with suppress(ValueError):  # a hard limit below the mark
        resource.setrlimit(kind, (mark, resource.getrlimit(kind)[1]))


def has_mark(pid: int, kind: int, mark: int) -> bool:
    try:
        return resource.prlimit(pid, kind)[0] == mark
    except OSError:
        return False


def shared_memory_prefix(mark: int) -> str:
    """The Sparks share this machine's /dev/shm, so their files there carry the mark too."""
    return f"/dev/shm/psm_{mark:x}"


def find(belongs: Callable[[int], bool]) -> list[int]:
    """The living processes that belong, leaving out the caller."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if pid != os.getpid() and belongs(pid) and is_alive(pid)]


def stat_fields(pid: int) -> list[bytes]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def is_runnable(pid: int) -> bool:
    return stat_fields(pid)[:1] in ([b"R"], [b"S"])


def is_stopped(pid: int) -> bool:
    return stat_fields(pid)[:1] == [b"T"]


def is_alive(pid: int) -> bool:
    fields = stat_fields(pid)
    # A zombie whose other threads are still ending has not let go of its files yet.
    return bool(fields) and (fields[0] not in (b"Z", b"X") or int(fields[17]) > 1)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def end_all(belongs: Callable[[int], bool], seconds: float = 20) -> None:
    """Kills until none is left, since one may have forked between the search and the signal."""
    deadline = time.monotonic() + seconds
    dying: set[int] = set()
    while pids := find(lambda pid: pid in dying or belongs(pid)):
        if time.monotonic() > deadline:
            raise TimeoutError(f"processes {pids} are still there {seconds:g} s after SIGKILL")
        dying.intersection_update(pids)
        dying.update(pids)
        send(pids, signal.SIGKILL)
        time.sleep(0.002)

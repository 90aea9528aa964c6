"""The process table. It is always the real `/proc`, because these ids get signals."""

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    name: str
    parent: int
    session: int
    since: int
    """Its start time, which tells it from a later process with the same id."""
    is_stopped: bool = False


def process(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", errors="replace") as file:
            before, _, after = file.read().rpartition(")")
    except OSError:
        return None
    fields = after.split()
    # A zombie with threads left is still giving its memory back.
    if len(fields) < 20 or (fields[0] in "ZX" and int(fields[17]) <= 1):
        return None
    name = before.partition("(")[2]
    return Process(pid, name, int(fields[1]), int(fields[3]), int(fields[19]), fields[0] in "Tt")


def table() -> list[Process]:
    found = (process(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [entry for entry in found if entry]


def is_alive(pid: int, since: int) -> bool:
    found = process(pid)
    return found is not None and found.since == since


def family(roots: Iterable[int], processes: list[Process]) -> set[int]:
    """The roots and all their descendants."""
    members = set(roots)
    while children := {entry.pid for entry in processes if entry.parent in members} - members:
        members |= children
    return members


def has_variable(pid: int, name: str, value: str) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            return f"{name}={value}".encode() in file.read().split(b"\0")
    except OSError:
        return False


def own_memory(pid: int, kinds: tuple[str, ...] = ("RssAnon",)) -> int:
    try:
        with open(f"/proc/{pid}/status", errors="replace") as file:
            return sum(int(line.split()[1]) * 1024 for line in file if line.startswith(kinds))
    except OSError:
        return 0


def send(pids: Iterable[int], signal: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal)

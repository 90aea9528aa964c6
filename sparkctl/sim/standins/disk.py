"""A full disk without root: a file size limit of zero, so that files can be made and not written to."""

import resource
from collections.abc import Iterable
from contextlib import suppress

IN_A_SHELL = "ulimit -S -f 0; "


def set_full(pids: Iterable[int], full: bool) -> None:
    for pid in pids:
        with suppress(OSError):
            most = resource.prlimit(pid, resource.RLIMIT_FSIZE)[1]
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0 if full else most, most))


def runs_isolated(pid: int) -> bool:
    """The agent and what it detaches are `python3 -I -S`, which no stand-in is."""
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return file.read().split(b"\0")[1:3] == [b"-I", b"-S"]
    return False

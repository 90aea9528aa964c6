"""Forks the keepers of a job's items from one process, since starting Python costs more than a short item does."""

import contextlib
import os
import select
import signal
import sys
import time

from sparkctl.node import files, host
from sparkctl.node.keeper import keep

STAYS_ON_FOR = 2.0


def _pipe() -> str:
    """Each version of the agent has its own."""
    return f"{host.state_dir()}/{os.path.basename(sys.argv[0])}.keepers"


def hand_over(folder: str) -> bool:
    """Return False if no such process runs. The caller holds the start lock, without which none leaves."""
    try:
        with open(os.open(_pipe(), os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
            pipe.write(os.fsencode(folder) + b"\0")
    except OSError:
        return False
    return True


def serve(first: str, start_lock: str) -> None:
    """Fork keepers on request. This process outlasts them, since a unit's processes end with its first."""
    with contextlib.suppress(FileExistsError):
        os.mkfifo(_pipe(), 0o600)
    pipe, folders, needed = os.open(_pipe(), os.O_RDWR), [first], 0.0
    signal.signal(signal.SIGTERM, lambda *_: None)
    while True:
        for folder in folders:
            _fork_keeper(folder, pipe)
        if _has_keepers() or folders:
            needed = time.monotonic()
        elif time.monotonic() - needed >= STAYS_ON_FOR and files.lock(start_lock, wait=False) is not None:
            os.unlink(_pipe())
            return
        has_news = select.select([pipe], [], [], STAYS_ON_FOR / 4)[0]
        folders = os.fsdecode(os.read(pipe, 2**16)).split("\0")[:-1] if has_news else []


def _fork_keeper(folder: str, pipe: int) -> None:
    if os.fork() == 0:
        try:
            os.close(pipe)
            os.setsid()
            keep(folder)
        finally:
            os._exit(0)


def _has_keepers() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True

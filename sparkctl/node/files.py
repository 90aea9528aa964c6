"""Small files that several of the node's processes share."""

import contextlib
import fcntl
import json
import os
from _thread import get_ident
from collections.abc import Iterator
from typing import Any

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, data: bytes, *, mode: int | None = None, sync: bool = True) -> None:
    """Replace a file in one step, so that a reader sees all of the old content or all of the new.

    With `sync` that holds after a power cut too, and the caller waits for the disk.
    """
    aside = _aside(path)
    try:
        with open(aside, "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(aside, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(aside)
        raise
    if sync:
        with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
            folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def write_json(path: StrPath, value: object, *, sync: bool = True) -> None:
    write_atomically(path, json.dumps(value).encode(), sync=sync)


def write_small_json(path: StrPath, value: object) -> None:
    """Record a value without waiting for the disk. On a full one it goes into a link's target, which needs no block."""
    try:
        write_json(path, value, sync=False)
    except OSError:
        os.symlink(json.dumps(value, separators=(",", ":")), aside := _aside(path))
        os.replace(aside, path)


def _aside(path: StrPath) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{os.getpid()}.{get_ident()}.new")


def read_json(path: StrPath) -> Any:
    try:
        if os.path.islink(path) and not os.path.exists(path):
            return json.loads(os.readlink(path))
        with open(path) as file:
            return json.load(file)
    except (OSError, ValueError):
        return None


def lock(path: StrPath, *, wait: bool = True) -> int | None:
    """Take a lock that ends with its holder. Closing the returned descriptor releases it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextlib.contextmanager
def locked(path: StrPath) -> Iterator[None]:
    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_locked(path: StrPath) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return False
    return False

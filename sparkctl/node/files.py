"""Small files that several of the node's processes share."""

import contextlib
import fcntl
import json
import os
from _thread import get_ident
from typing import Any

StrPath = str | os.PathLike[str]


def write_json(path: StrPath, value: object) -> None:
    aside = f"{os.fspath(path)}.{os.getpid()}.{get_ident()}.new"
    try:
        with open(aside, "w") as file:
            json.dump(value, file)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(aside)
        raise
    os.replace(aside, path)


def write_small_json(path: StrPath, value: object) -> None:
    """For what must be said even on a full disk. It then goes into a link's target, which needs no block."""
    try:
        write_json(path, value)
    except OSError:
        aside = f"{os.fspath(path)}.{os.getpid()}.{get_ident()}.link"
        os.symlink(json.dumps(value, separators=(",", ":")), aside)
        os.replace(aside, path)


def read_json(path: StrPath) -> Any:
    try:
        if os.path.islink(path) and not os.path.exists(path):
            return json.loads(os.readlink(path))
        with open(path) as file:
            return json.load(file)
    except (OSError, ValueError):
        return None


def lock(path: StrPath, *, wait: bool = True) -> int | None:
    """A lock that dies with its holder. Closing the returned descriptor releases it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_locked(path: StrPath) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return False
    return False

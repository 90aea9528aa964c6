"""Keeps a rank's log bounded while the rank is writing to it.

The middle is punched out of the file, so that the engine needs no signal and every offset stays true.
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import IO

from sparkctl.node.files import StrPath

# The start has the settings and the KV cache's size.
KEPT_START = 2**20
KEPT_END = 64 * 2**20
PIECE = 2**20
PUNCH_HOLE_AND_KEEP_SIZE = 0x03


def trim(path: StrPath) -> None:
    with contextlib.suppress(OSError), open(path, "r+b") as log:
        if (middle := log.seek(0, os.SEEK_END) - KEPT_START - KEPT_END) > 0:
            start, length = ctypes.c_int64(KEPT_START), ctypes.c_int64(middle)
            ctypes.CDLL(None).fallocate(log.fileno(), PUNCH_HOLE_AND_KEEP_SIZE, start, length)


def seek_text(log: IO[bytes], offset: int) -> int:
    """To `offset`, or past the hole that it is in. `log` is unbuffered."""
    try:
        return log.seek(offset, os.SEEK_DATA)
    except OSError:
        return log.seek(offset)


def pieces(path: StrPath) -> Iterator[bytes]:
    """All that is kept, cut at the ends of lines."""
    with open(path, "rb", buffering=0) as log:
        offset = 0
        while data := log.read(PIECE):
            whole = data.rfind(b"\n") + 1 or len(data)
            offset = seek_text(log, offset + whole)
            yield data[:whole].replace(b"\0", b"")

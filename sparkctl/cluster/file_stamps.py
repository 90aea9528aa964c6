"""Tells whether a file has changed, mostly without reading it."""

import os
import time
import zlib
from collections.abc import Hashable
from pathlib import Path

# File times are coarse, so a second edit this soon after a first may leave them as they were.
SETTLES_AFTER = 2.0
MAX_BYTES_COMPARED = 2**20


def stamp(file: Path) -> Hashable:
    """Return a value that is different after any edit. It may also change once without one."""
    try:
        found = os.stat(file)
        known = (os.fspath(file), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if not 0 <= time.time() - found.st_ctime < SETTLES_AFTER:
            return known
        if found.st_size > MAX_BYTES_COMPARED or not file.is_file():
            return object()
        return known, zlib.crc32(file.read_bytes())
    except OSError as error:
        return os.fspath(file), error.errno

"""Large files, read without filling the page cache: on a Spark that memory is the GPU's too."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sparkctl.node.guard import lifecycle as guard
from sparkctl.node.memory import read_memory
from sparkctl.wire.guard import floor_of, thresholds
from sparkctl.wire.weights import Count, Counts

Chunk = bytes | memoryview
"""A view is of a buffer that the next chunk overwrites. Fresh memory for each would cost more than the cipher."""
CHUNK = 2**20
# The most that one stream leaves in the cache.
WINDOW = 16 * CHUNK
# What all streams together may hold.
MARGIN = 8 * WINDOW
LOOK_EVERY = 0.5

_counts = Counts(0, 0)
_counting = threading.Lock()


def tally(done: int = 0, to_hash: int = 0) -> None:
    global _counts
    with _counting:
        _counts = Counts(_counts.done + done, _counts.to_hash + to_hash)


def count(_: Count) -> Counts:
    return Counts(_counts.done, _counts.to_hash, _is_memory_short())


def _is_memory_short() -> bool:
    """Return True if our share would take the node below the point at which the guard stops a model."""
    memory = read_memory()
    return memory is not None and memory.available < floor_of(thresholds(guard.settings())[1]) + MARGIN


def wait_for_memory() -> None:
    """The controller sees the wait in the counts, and gives it a deadline."""
    while _is_memory_short():
        time.sleep(LOOK_EVERY)


def read(path: Path, offset: int = 0) -> Iterator[Chunk]:
    buffer = memoryview(bytearray(CHUNK))
    with path.open("rb", buffering=0) as file:
        position = file.seek(offset)
        try:
            while size := file.readinto(buffer):
                yield buffer[:size]
                position += size
                if position % WINDOW < CHUNK:
                    os.posix_fadvise(file.fileno(), 0, position, os.POSIX_FADV_DONTNEED)
                    wait_for_memory()
        finally:
            with contextlib.suppress(OSError):
                os.fdatasync(file)  # only clean pages can be evicted
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def git_hasher(size: int) -> "hashlib._Hash":
    return hashlib.sha1(b"blob %d\0" % size)


def hasher(like: str, size: int) -> "hashlib._Hash":
    """Return a hasher of the kind that made the digest `like`."""
    return git_hasher(size) if len(like) == 40 else hashlib.sha256()


def feed(path: Path, *hashers: "hashlib._Hash") -> None:
    for chunk in read(path):
        for one in hashers:
            one.update(chunk)
        tally(len(chunk))

"""Large files, read without filling the page cache: on a Spark that memory is the GPU's too."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from sparkctl.wire.weights import Count, Counts

CHUNK = 2**20
# The most that one stream leaves in the cache.
WINDOW = 64 * CHUNK

_counts = Counts(0, 0)
_counting = threading.Lock()


def tally(done: int = 0, to_hash: int = 0) -> None:
    global _counts
    with _counting:
        _counts = Counts(_counts.done + done, _counts.to_hash + to_hash)


def count(_: Count) -> Counts:
    return _counts


def read(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        position = file.seek(offset)
        try:
            while chunk := file.read(CHUNK):
                yield chunk
                position += len(chunk)
                if position % WINDOW < CHUNK:
                    os.posix_fadvise(file.fileno(), 0, position, os.POSIX_FADV_DONTNEED)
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

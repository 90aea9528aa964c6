"""Writes a large file past the page cache, and hashes it, while the next piece is still arriving."""

import contextlib
import errno
import hashlib
import mmap
import os
from concurrent.futures import Future, ThreadPoolExecutor

from sparkctl.node.weights import streams

BLOCK = 4 * 2**20


class Writer:
    """It fills one block while a thread stores the other, and so holds 8 MiB however large the file is."""

    def __init__(self, descriptor: int, hasher: "hashlib._Hash") -> None:
        self._descriptor, self._hasher = descriptor, hasher
        self._position, self._filled = os.lseek(descriptor, 0, os.SEEK_END), 0
        # A direct write needs memory that starts at a page.
        self._block, self._spare = (memoryview(mmap.mmap(-1, BLOCK)) for _ in range(2))
        self._thread = ThreadPoolExecutor(1)
        self._storing: Future[None] | None = None
        self._direct: int | None = None
        with contextlib.suppress(OSError):  # not every file system can
            self._direct = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_DIRECT)

    def write(self, data: streams.Chunk) -> None:
        rest = memoryview(data)
        while rest:
            # After a resume the first block is short, so that the others start at a multiple of its size.
            room = BLOCK - (self._position + self._filled) % BLOCK
            piece, rest = rest[:room], rest[room:]
            self._block[self._filled : self._filled + len(piece)] = piece
            self._filled += len(piece)
            if len(piece) == room:
                self._hand_over()
                streams.wait_for_memory()

    def flush(self) -> None:
        """Return once all is hashed and on the disk."""
        self._hand_over()
        self._wait()
        self._evict()

    def close(self) -> None:
        """What has arrived is stored if it can be, since the next attempt goes on from there."""
        with contextlib.suppress(OSError):
            self.flush()
        self._thread.shutdown()
        self._stop_direct()

    def _hand_over(self) -> None:
        self._wait()
        self._storing = self._thread.submit(self._store, self._block[: self._filled], self._position)
        self._block, self._spare = self._spare, self._block
        self._position, self._filled = self._position + self._filled, 0

    def _wait(self) -> None:
        """A failure is raised again at each call, so nothing is ever written behind a gap."""
        if self._storing:
            self._storing.result()

    def _store(self, data: memoryview, position: int) -> None:
        self._hasher.update(data)
        written = self._write_directly(data, position) if len(data) == BLOCK else 0
        while written < len(data):
            written += os.pwrite(self._descriptor, data[written:], position + written)
        if self._direct is None and data and (position + len(data)) % streams.WINDOW == 0:
            self._evict()

    def _write_directly(self, data: memoryview, position: int) -> int:
        try:
            return 0 if self._direct is None else os.pwrite(self._direct, data, position)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
        self._stop_direct()
        return 0

    def _stop_direct(self) -> None:
        if self._direct is not None:
            os.close(self._direct)
            self._direct = None

    def _evict(self) -> None:
        os.fsync(self._descriptor)  # only clean pages can be evicted
        os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

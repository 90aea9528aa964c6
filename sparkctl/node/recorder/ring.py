"""The recording's file: a ring of slots, so that it never grows and a power cut spoils at most a few entries."""

import contextlib
import functools
import json
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sparkctl.node import files, host
from sparkctl.wire.codec import decode, encode
from sparkctl.wire.recording import Entry

SLOT = 512
# About an hour and a half.
SLOTS = 8192
HEADER = struct.Struct("<QH")
SLOTS_PER_READ = 128


def path() -> Path:
    return host.state_dir() / "recording-1"


class Writer:
    def __init__(self) -> None:
        self._open()

    def _open(self) -> None:
        """Waits for the guard before this one to end."""
        held = files.lock(path())
        assert held is not None
        self._file = held
        _without_readahead(held)
        self._number = max(_numbers(held), default=0)

    def add(self, entry: Entry) -> None:
        """The entry gets the next number. After a write that failed, as on a full disk, that number is used again."""
        if os.fstat(deleted := self._file).st_nlink == 0:
            self._open()
            os.close(deleted)
        number = self._number + 1
        os.pwrite(self._file, _pack(replace(entry, number=number)), number % SLOTS * SLOT)
        self._number = number

    def sync(self) -> None:
        os.fdatasync(self._file)


def _without_readahead(file: int) -> None:
    """What the kernel reads ahead it keeps in large pieces, and it counts a whole piece as written for one slot."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)


def _pack(entry: Entry) -> bytes:
    # zlib's checksum also shows a slot that was half written.
    packer = zlib.compressobj(6, wbits=10, memLevel=4)
    data = packer.compress(json.dumps(encode(entry), separators=(",", ":")).encode()) + packer.flush()
    if HEADER.size + len(data) <= SLOT:
        return (HEADER.pack(entry.number, len(data)) + data).ljust(SLOT, b"\0")
    if entry.memory and entry.memory.processes:
        return _pack(replace(entry, memory=replace(entry.memory, processes=entry.memory.processes[:-1])))
    return _pack(Entry(entry.number, entry.time))


def _numbers(file: int) -> Iterator[int]:
    for first in range(0, SLOTS, SLOTS_PER_READ):
        data = os.pread(file, SLOTS_PER_READ * SLOT, first * SLOT)
        for index in range(len(data) // SLOT):
            number, length = HEADER.unpack_from(data, index * SLOT)
            if 0 < length < SLOT and number % SLOTS == first + index:
                yield number


def _entry(file: int, number: int) -> Entry | None:
    slot = os.pread(file, SLOT, number % SLOTS * SLOT)
    with contextlib.suppress(struct.error, zlib.error, ValueError, TypeError):
        stored, length = HEADER.unpack_from(slot)
        if stored == number:
            return decode(Entry, json.loads(zlib.decompress(slot[HEADER.size :][:length])))
    return None


@contextlib.contextmanager
def _opened() -> Iterator[int | None]:
    try:
        file = os.open(path(), os.O_RDONLY)
    except FileNotFoundError:
        yield None
        return
    try:
        _without_readahead(file)
        yield file
    finally:
        os.close(file)


def following(after: int, most: int) -> list[Entry]:
    """The entries that come straight after a number. It reads only their slots."""
    found: list[Entry] = []
    with _opened() as file:
        while file is not None and len(found) < most and (entry := _entry(file, after + len(found) + 1)):
            found.append(entry)
    return found


def search(after: int, most: int) -> list[Entry]:
    """The same, also past what was overwritten or spoiled. A number that is not there yet means a new file."""
    with _opened() as file:
        if file is None:
            return []
        newest = _newest(file)
        after = max(after if after <= newest else 0, newest - SLOTS)
        entries = filter(None, (_entry(file, number) for number in range(after + 1, newest + 1)))
        return [entry for _, entry in zip(range(most), entries, strict=False)]


def newest_first(after: int = 0) -> Iterator[Entry]:
    with _opened() as file:
        if file is not None:
            newest = _newest(file)
            numbers = range(newest, max(after if after <= newest else 0, newest - SLOTS), -1)
            yield from filter(None, (_entry(file, number) for number in numbers))


def _newest(file: int) -> int:
    newest = _newest_at(os.fstat(file).st_mtime_ns)
    # A file's time moves in steps, so a write may have left it the same.
    while _entry(file, newest + 1):
        newest += 1
    return newest


@functools.lru_cache(maxsize=1)
def _newest_at(_changed: int) -> int:
    with _opened() as file:
        return 0 if file is None else max(_numbers(file), default=0)

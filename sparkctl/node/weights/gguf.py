"""Whether a GGUF file holds all the tensors that its header lists."""

import math
import struct
from typing import BinaryIO, NamedTuple

# A vocabulary takes about 10 MB. The limits bound the time that a damaged count can cost.
MAX_HEADER_BYTES = 128 * 2**20
MAX_KEYS = MAX_TENSORS = 100_000
MAX_STRINGS = 4_000_000
STRING, ARRAY = 8, 9
WIDTHS = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
# By the number of values in a block: each ggml type, and the bytes of its block.
BLOCK_BYTES = (
    (1, {0: 4, 1: 2, 24: 1, 25: 2, 26: 4, 27: 8, 28: 8, 30: 2}),  # floats and integers
    (32, {2: 18, 3: 20, 6: 22, 7: 24, 8: 34, 20: 18, 39: 17}),
    (64, {40: 36}),
    (256, {10: 84, 11: 110, 12: 144, 13: 176, 14: 210, 15: 292}),  # K-quants
    (256, {16: 66, 17: 74, 18: 98, 19: 50, 21: 110, 22: 82, 23: 136, 29: 56}),  # I-quants
    (256, {34: 54, 35: 66}),  # ternary
)
# Of other types, which forks add, only the start is checked.
BLOCKS = {kind: (values, size) for values, sizes in BLOCK_BYTES for kind, size in sizes.items()}
ABSURD = "has a GGUF header that makes no sense"


class Split(NamedTuple):
    number: int
    """From 1, as in the file's name."""
    of: int


def check(file: BinaryIO, size: int) -> Split | None:
    """Raises ValueError with what is wrong."""
    header = _Header(file, size)
    if (magic := header.take(4)) != b"GGUF":
        raise ValueError("is a Git LFS pointer, not weights" if magic == b"vers" else "has no GGUF header")
    version, tensors, keys = struct.unpack("<IQQ", header.take(20))
    if 3 < version < 16:
        return None  # a later format is for the engine to judge
    if version not in (2, 3) or tensors > MAX_TENSORS or keys > MAX_KEYS:
        raise ValueError(ABSURD)
    values = {header.text(): header.value() for _ in range(keys)}
    end = max((header.tensor_end() for _ in range(tensors)), default=0)
    alignment = values.get(b"general.alignment") or 32
    if tensors and size < (whole := header.position + -header.position % alignment + end):
        raise ValueError(f"is cut short: {size:,} bytes, not {whole:,}")
    number, count = values.get(b"split.no"), values.get(b"split.count")
    return Split(number + 1, count) if count and number is not None else None


class _Header:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size
        self._strings = self.position = 0

    def take(self, count: int) -> bytes:
        self._advance(count)
        if len(data := self._file.read(count)) < count:
            raise ValueError("shrank while it was read")
        return data

    def number(self, width: int) -> int:
        return int.from_bytes(self.take(width), "little")

    def text(self) -> bytes:
        if (length := self.number(8)) > 65535:
            raise ValueError(ABSURD)
        return self.take(length)

    def value(self) -> int | None:
        """Read a value, and return it if it is a single number. Anything else is skipped."""
        if (kind := self.number(4)) in WIDTHS:
            return self.number(WIDTHS[kind])
        kind, count = (self.number(4), self.number(8)) if kind == ARRAY else (kind, 1)
        if kind in WIDTHS:
            self._advance(count * WIDTHS[kind])
            self._file.seek(self.position)
        elif kind == STRING:
            self._skip_strings(count)
        else:
            raise ValueError(ABSURD)
        return None

    def tensor_end(self) -> int:
        self.text()
        if (dimensions := self.number(4)) > 8:
            raise ValueError(ABSURD)
        *shape, kind, offset = struct.unpack(f"<{dimensions}QIQ", self.take(8 * dimensions + 12))
        block, width = BLOCKS.get(kind, (1, 0))
        return int(offset + math.prod(shape) // block * width)

    def _skip_strings(self, count: int) -> None:
        self._strings += count
        if self._strings > MAX_STRINGS:
            raise ValueError(ABSURD)
        # Hundreds of thousands of tokens pass through here, so it calls no method of ours.
        read, position, limit = self._file.read, self.position, min(self._size, MAX_HEADER_BYTES)
        for _ in range(count):
            length = int.from_bytes(read(8), "little")
            position += 8 + length
            if position > limit:
                break
            read(length)
        self._advance(position - self.position)

    def _advance(self, count: int) -> None:
        self.position += count
        if self.position > MAX_HEADER_BYTES:
            raise ValueError(ABSURD)
        if self.position > self._size:
            raise ValueError(f"is cut short inside its header: {self._size:,} bytes")

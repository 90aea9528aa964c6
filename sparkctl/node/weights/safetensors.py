"""Whether a safetensors file is as long as its header says, and which shards an index names."""

import json
from typing import Any, BinaryIO

# The format's own limit, and a good one for an index too.
MAX_HEADER_BYTES = 100_000_000


def check(file: BinaryIO, size: int) -> None:
    """Raises ValueError with what is wrong."""
    start = file.read(9)
    if len(start) < 9:
        raise ValueError(f"is cut short: {size} bytes")
    length = int.from_bytes(start[:8], "little")
    if not 2 <= length <= MAX_HEADER_BYTES or start[8:] not in b"{ \t\r\n":
        is_pointer = start == b"version h"
        raise ValueError("is a Git LFS pointer, not weights" if is_pointer else "has no safetensors header")
    if 8 + length > size:
        raise ValueError(f"is cut short inside its header: {size:,} bytes")
    header = _document(start[8:] + file.read(length - 1), "header")
    header.pop("__metadata__", None)
    try:
        end = max((tensor["data_offsets"][1] for tensor in header.values()), default=0)
    except (TypeError, LookupError):
        end = None
    if type(end) is not int or end < 0:
        raise ValueError("has a header without offsets")
    if size != (whole := 8 + length + end):
        raise ValueError(f"is {'cut short' if size < whole else 'too long'}: {size:,} bytes, not {whole:,}")


def shards_in_index(file: BinaryIO, size: int) -> tuple[str, ...]:
    if size > MAX_HEADER_BYTES:
        raise ValueError(f"is too large for an index: {size:,} bytes")
    places = _document(file.read(size), "content").get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(shard, str) for shard in places.values()):
        raise ValueError("has no weight_map")
    return tuple(sorted(set(places.values())))


def _document(data: bytes, what: str) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise ValueError(f"has broken JSON as its {what}")
    return document

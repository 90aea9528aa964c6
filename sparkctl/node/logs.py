"""Reads a rank's log in bounded pieces, with its secrets masked."""

import functools
import re
from collections.abc import Callable
from typing import IO

from sparkctl.node import logfile, ranks, secrets
from sparkctl.node.rankdir import RankDir
from sparkctl.node.waiting import wait_until
from sparkctl.wire.requests import LogChunk, ReadLog

CHUNK = 512 * 1024
# A tail is looked for in the first of these from the log's end, and further back only if it is not all there.
TAIL_WINDOWS = (16 * 1024, 128 * 1024, 2**20, 4 * 2**20)
MAX_LINE_LENGTH = 8192
# A longer line of a job's output arrives in pieces.
MAX_WHOLE_LINE = 8 * 2**20
# Progress bars end their lines with a carriage return, and a trimmed log has NULs around its hole.
LINE_END = re.compile(rb"[\r\n\0]+")


def read(request: ReadLog) -> LogChunk:
    rank = RankDir(request.rank)
    chunk = _read(rank, request)
    if not chunk.lines and chunk.rank.running and request.wait:
        wait_until(
            lambda: rank.log.stat().st_size != chunk.size or not ranks.look(rank).running, request.wait
        )
        return _read(rank, request)
    return chunk


def _read(rank: RankDir, request: ReadLog) -> LogChunk:
    # First the state, so that the lines of a rank that is seen dead are all there.
    described = ranks.look(rank)
    hidden = secrets.values(rank.path)
    with rank.log.open("rb", buffering=0) as log:
        size = log.seek(0, 2)
        read_from = functools.partial(
            _whole_lines if request.whole else _lines, log, described.running, hidden
        )
        if request.tail is None:
            pieces, offset = read_from(min(request.offset, size), CHUNK)
        else:
            pieces, offset = _tail(read_from, size, request.tail)
    lines = tuple(line.decode(errors="replace") for line in pieces)
    return LogChunk(lines, offset, max(size, offset), described)


def _tail(
    read_from: Callable[[int, int], tuple[list[bytes], int]], size: int, count: int
) -> tuple[list[bytes], int]:
    for window in TAIL_WINDOWS:
        start = max(0, size - window)
        pieces, offset = read_from(start, window)
        if not start or len(pieces) > max(count, 1):
            break
    whole = pieces[1:] if start else pieces
    return whole[-count:] if count else [], offset


def _lines(
    log: IO[bytes], grows: bool, hidden: list[bytes], start: int, most: int
) -> tuple[list[bytes], int]:
    """Return the lines and the offset after them. An unfinished line is left for later, unless it fills the piece."""
    start = logfile.seek_text(log, start)
    data = log.read(most)
    if grows or log.read(1):
        whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        data = data[:whole] if whole or len(data) < CHUNK else data
    lines = LINE_END.split(secrets.mask(data, hidden))
    return [line[:MAX_LINE_LENGTH] for line in lines if line], start + len(data)


def _whole_lines(
    log: IO[bytes], grows: bool, hidden: list[bytes], start: int, most: int
) -> tuple[list[bytes], int]:
    """As `_lines`, but it reads on to the end of a long line, and says where the log was trimmed."""
    begins = logfile.seek_text(log, start)
    data = log.read(most)
    while (
        b"\n" not in data
        and b"\r" not in data[:-1]
        and len(data) < MAX_WHOLE_LINE
        and (more := log.read(most))
    ):
        data += more
    if grows or log.read(1):
        # A last carriage return may be the first half of a line's end.
        whole = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        data = data[:whole] if whole or len(data) < MAX_WHOLE_LINE else data
    text = secrets.mask(data, hidden).replace(b"\0", b"")
    rows = text.removesuffix(b"\n").split(b"\n") if text else []
    lines = [line for row in rows for line in [part for part in row.split(b"\r") if part] or [b""]]
    note = [b"sparkctl: the log grew faster than it was read, and its middle is lost"] * (begins > start)
    return [*note, *lines], begins + len(data)

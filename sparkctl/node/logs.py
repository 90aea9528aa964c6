"""Reads a rank's log in bounded pieces, with its secrets masked."""

import re
from typing import IO

from sparkctl.node import logfile, ranks, secrets
from sparkctl.node.rankdir import RankDir
from sparkctl.node.waiting import wait_until
from sparkctl.wire.requests import LogChunk, ReadLog

CHUNK = 512 * 1024
# A tail is looked for in the first of these from the log's end, and further back only if it is not all there.
TAIL_WINDOWS = (16 * 1024, 128 * 1024, 2**20, 4 * 2**20)
MAX_LINE_LENGTH = 8192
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
        if request.tail is None:
            pieces, offset = _lines(log, min(request.offset, size), CHUNK, described.running, hidden)
        else:
            pieces, offset = _tail(log, size, request.tail, described.running, hidden)
    lines = tuple(line[:MAX_LINE_LENGTH].decode(errors="replace") for line in pieces)
    return LogChunk(lines, offset, max(size, offset), described)


def _tail(log: IO[bytes], size: int, count: int, grows: bool, hidden: list[bytes]) -> tuple[list[bytes], int]:
    for window in TAIL_WINDOWS:
        start = max(0, size - window)
        pieces, offset = _lines(log, start, window, grows, hidden)
        if not start or len(pieces) > max(count, 1):
            break
    whole = pieces[1:] if start else pieces
    return whole[-count:] if count else [], offset


def _lines(
    log: IO[bytes], start: int, most: int, grows: bool, hidden: list[bytes]
) -> tuple[list[bytes], int]:
    """And the offset after them. An unfinished line is left for later, unless it fills the whole piece."""
    start = logfile.seek_text(log, start)
    data = log.read(most)
    if grows or log.read(1):
        whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        data = data[:whole] if whole or len(data) < CHUNK else data
    return [line for line in LINE_END.split(secrets.mask(data, hidden)) if line], start + len(data)

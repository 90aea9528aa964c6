"""Reads a rank's log in bounded pieces, with its secrets masked."""

import re

from sparkctl.node import logfile, ranks, secrets
from sparkctl.node.detach import wait_until
from sparkctl.node.rankdir import RankDir
from sparkctl.wire.requests import LogChunk, ReadLog

CHUNK = 512 * 1024
LONGEST_LINE = 8192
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
        start = min(request.offset, size) if request.tail is None else max(0, size - CHUNK)
        start = logfile.seek_text(log, start)
        data = log.read(CHUNK)
    if described.running or start + len(data) < size:
        whole = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        data = data[:whole] if whole or len(data) < CHUNK else data
    pieces = [line for line in LINE_END.split(secrets.mask(data, hidden)) if line]
    if request.tail is not None:
        pieces = pieces[1 if start else 0 :][-request.tail :] if request.tail else []
    lines = tuple(line[:LONGEST_LINE].decode(errors="replace") for line in pieces)
    return LogChunk(lines, start + len(data), size, described)

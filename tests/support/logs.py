"""A rank's log, read as the daemon reads it."""

from sparkctl.control.steps.rank_log import RankLog
from sparkctl.store.records import RankLocation
from sparkctl.wire.ranks import Labels, Rank
from sparkctl.wire.requests import LogChunk

STARTED = 5000.0


def read_log(engine, lines, rank=0, *, native=True):
    log = RankLog(RankLocation(rank, f"n{rank}", f"r{rank}"), engine, None, native=native)
    state = Rank(f"r{rank}", Labels("c", "llm", "i", 1, rank), running=True, gone=False, started=STARTED)
    log.take(LogChunk(tuple(lines), 1, 1, state), STARTED)
    return log

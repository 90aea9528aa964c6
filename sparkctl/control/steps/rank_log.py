"""What one rank's log has said so far."""

import re

from sparkctl.engines.logs import log_format
from sparkctl.engines.logs.reader import LogReader
from sparkctl.policy.causes import RankLogSummary
from sparkctl.remote.errors import Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import RankLocation
from sparkctl.tasks import poll
from sparkctl.wire.ranks import Rank
from sparkctl.wire.requests import LogChunk, ReadLog


async def read_log(client: NodeClient, request: ReadLog, timeout: float) -> LogChunk:
    """Read a piece of a rank's log. A dropped connection is no fault of the rank, so it is tried again."""
    async for _ in poll(timeout):
        try:
            return await client.ask(request, request.wait + 15.0)
        except Unreachable as error:
            last = error
    raise last


class RankLog(LogReader):
    def __init__(self, place: RankLocation, engine: str, ready_pattern: str | None, *, native: bool) -> None:
        super().__init__(log_format(engine))
        self.place, self.ready_pattern, self.native = place, ready_pattern, native
        self.offset = self.size = 0
        self.rank: Rank | None = None
        self.said_ready = False
        self.new_lines = 0
        """The number of its lines that were not repeats."""
        self.last_work = self.last_repeat = 0.0

    def take(self, chunk: LogChunk, now: float) -> None:
        # Dots on an unfinished line are work too.
        if chunk.size > self.size and not chunk.lines:
            self.last_work = now
        self.offset, self.size, self.rank = chunk.offset, chunk.size, chunk.rank
        for line in chunk.lines:
            if self.feed(line):
                self.new_lines, self.last_work = self.new_lines + 1, now
            else:
                self.last_repeat = now
            if self.ready_pattern and re.search(self.ready_pattern, self.last_lines[-1]):
                self.said_ready = True

    @property
    def must_not_go_on(self) -> bool:
        return any(match.signature.at_once for match in self.matches.values())

    def summary(self) -> RankLogSummary:
        return RankLogSummary(
            rank=self.place.rank,
            node=self.place.node,
            matches=tuple(self.matches.values()),
            errors=tuple(self.errors),
            last_lines=tuple(self.last_lines),
            phase=self.phase,
            native=self.native,
            evicted=self.rank.evicted if self.rank else None,
            started=self.rank.started if self.rank else None,
        )

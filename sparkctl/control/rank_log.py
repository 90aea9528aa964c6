"""What one rank's log has said so far."""

import collections
import re
import time

from sparkctl.control.pace import looks
from sparkctl.engines.base import Engine
from sparkctl.engines.signatures import Signature, recognise
from sparkctl.policy.diagnosis import RankStory
from sparkctl.remote.errors import Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import Place
from sparkctl.wire.ranks import Rank
from sparkctl.wire.requests import LogChunk, ReadLog

LAST_LINES = 15
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


async def read_log(client: NodeClient, request: ReadLog, patience: float) -> LogChunk:
    """A dropped connection says nothing against the rank, so it is waited out."""
    async for _ in looks(patience):
        try:
            return await client.ask(request, request.wait + 15.0)
        except Unreachable as error:
            last = error
    raise last


class RankLog:
    def __init__(self, place: Place, engine: Engine, ready_pattern: str | None, *, native: bool) -> None:
        self.place, self.engine, self.ready_pattern, self.native = place, engine, ready_pattern, native
        self.offset = self.size = 0
        self.rank: Rank | None = None
        self.stage = "start"
        self.said_ready = False
        self.kv_tokens: int | None = None
        self.rails: int | None = None
        self.matches: dict[str, tuple[Signature, str]] = {}
        self.last_lines: collections.deque[str] = collections.deque(maxlen=LAST_LINES)
        self.last_work = time.monotonic()

    def take(self, chunk: LogChunk) -> None:
        # Dots on an unfinished line are work too.
        if chunk.size > self.size and not chunk.lines:
            self.last_work = time.monotonic()
        self.offset, self.size, self.rank = chunk.offset, chunk.size, chunk.rank
        for line in chunk.lines:
            self._read(COLOUR.sub("", line))

    def _read(self, line: str) -> None:
        self.last_lines.append(line)
        self.stage = self.engine.stage(line) or self.stage
        if self.engine.shows_work(line):
            self.last_work = time.monotonic()
        if signature := recognise(line, self.engine.signatures):
            self.matches.setdefault(signature.name, (signature, line))
        if self.ready_pattern and re.search(self.ready_pattern, line):
            self.said_ready = True
        self.kv_tokens = self.engine.kv_tokens_in(line) or self.kv_tokens
        if (rails := self.engine.rails_in(line)) is not None:
            self.rails = rails

    @property
    def must_not_go_on(self) -> bool:
        return any(signature.at_once for signature, _ in self.matches.values())

    @property
    def ends_in_an_error(self) -> bool:
        return any(line in self.last_lines for _, line in self.matches.values())

    def story(self) -> RankStory:
        return RankStory(
            rank=self.place.rank,
            node=self.place.node,
            matches=tuple(self.matches.values()),
            last_lines=tuple(self.last_lines),
            native=self.native,
            evicted=self.rank.evicted if self.rank else None,
        )

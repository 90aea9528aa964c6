"""Writes the records of requests in batches, off the event loop. No request waits for the disk."""

import asyncio
import collections
import functools
import logging

from sparkctl.home import Home
from sparkctl.store.expendable import Unavailable
from sparkctl.store.history import requests
from sparkctl.store.history.requests import RequestRecord

log = logging.getLogger("sparkctl.gateway")

# Each batch rewrites a few pages, so small ones would wear the disk. Whoever reads the records asks for a flush.
BATCH_SECONDS = 10.0
MAX_WAITING = 50_000


class RequestLog:
    def __init__(self, home: Home) -> None:
        self._database = requests.open_requests(home)
        self._waiting = collections.deque[RequestRecord](maxlen=MAX_WAITING)
        self._problem: str | None = None

    def add(self, record: RequestRecord) -> None:
        self._waiting.append(record)

    async def run_forever(self) -> None:
        while True:
            await asyncio.sleep(BATCH_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        """Return once every request that has ended is on record, or has been lost."""
        batch = list(self._waiting)
        self._waiting.clear()
        try:
            # With no batch it still waits for one that is being written.
            await self._database.run(
                functools.partial(requests.add, records=batch) if batch else lambda _: None
            )
            self._problem = None
        except Unavailable as error:
            if str(error) != self._problem:
                log.warning("requests are not recorded: %s", error)
            self._problem = str(error)

"""Limits how often an address may present a wrong token."""

import collections
import math

from sparkctl.clock import monotonic

MAX_FAILURES = 10
WINDOW = 60.0
MAX_REMEMBERED = 10_000


class Attempts:
    def __init__(self) -> None:
        self._failures = collections.deque[tuple[float, str]](maxlen=MAX_REMEMBERED)

    def note_failure(self, address: str) -> None:
        self._failures.append((monotonic(), address))

    def seconds_to_wait(self, address: str) -> int:
        now = monotonic()
        while self._failures and self._failures[0][0] <= now - WINDOW:
            self._failures.popleft()
        own = [when for when, who in self._failures if who == address]
        return math.ceil(own[-MAX_FAILURES] + WINDOW - now) if len(own) >= MAX_FAILURES else 0

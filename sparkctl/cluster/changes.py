"""Tells any number of tasks that something has changed."""

import asyncio


class Changes:
    def __init__(self) -> None:
        self._next = asyncio.Event()

    def announce(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    def subscribe(self) -> asyncio.Event:
        """Return an event that the next change sets. Subscribe before looking, so that no change is missed."""
        return self._next

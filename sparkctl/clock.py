"""The daemon's two clocks, both of which a test can replace."""

import asyncio
from collections.abc import Callable

WallClock = Callable[[], float]
"""Gives the seconds since 1970. It is for times that are stored or shown."""


def monotonic() -> float:
    """Read the event loop's clock, which sleeps and timeouts also use. It is for durations."""
    return asyncio.get_running_loop().time()

"""How often to look at something that cannot say when it changes."""

import asyncio
import time
from collections.abc import AsyncIterator


async def looks(seconds: float = float("inf"), *, slowest: float = 1.0) -> AsyncIterator[float]:
    """Yields the time waited so far: at once, then often, then less, and a last time at the deadline."""
    start = time.monotonic()
    while True:
        yield (waited := time.monotonic() - start)
        if waited >= seconds:
            return
        await asyncio.sleep(min(slowest, 0.02 + waited / 20, seconds - waited))

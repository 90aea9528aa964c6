"""The daemon's clocks, all of which a test can replace."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Linux's monotonic clock stands still while a laptop sleeps, and macOS's does not.
UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clocks(NamedTuple):
    wall: Callable[[], float]
    """Gives the seconds since 1970, and may be stepped either way."""
    uptime: Callable[[], float]
    boot: str | None
    """Names the boot that `uptime` counts from."""


def system_clocks() -> Clocks:
    boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else None
    return Clocks(time.time, lambda: time.clock_gettime(UPTIME), boot)


def monotonic() -> float:
    """Read the event loop's clock, which sleeps and timeouts also use. It is for durations."""
    return asyncio.get_running_loop().time()

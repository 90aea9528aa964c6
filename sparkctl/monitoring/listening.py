"""Serves an application on a TCP address, which may be in use or not be there yet."""

import asyncio
import os
from collections.abc import Callable

from aiohttp import web

from sparkctl.address import split_address

TRY_AGAIN_AFTER = 2.0


async def keep_listening(runner: web.AppRunner, address: str, report: Callable[[str | None], None]) -> None:
    """Serve until cancelled. `report` gets the cause of each failure to listen, and None once there is none."""
    await runner.setup()
    try:
        while cause := await _listen(runner, address):
            report(cause)
            await asyncio.sleep(TRY_AGAIN_AFTER)
        report(None)
        await asyncio.Event().wait()
    finally:
        report(None)
        await runner.cleanup()


async def _listen(runner: web.AppRunner, address: str) -> str | None:
    site = web.TCPSite(runner, *split_address(address))
    try:
        await site.start()
    except (OSError, UnicodeError) as error:  # the second comes from a name such as `10.0..1`
        await site.stop()
        number = getattr(error, "errno", None)
        return (
            os.strerror(number) if number and number > 0 else getattr(error, "strerror", None) or str(error)
        )
    return None

"""Finds out whether an SSH agent still works."""

import asyncio
import contextlib
from enum import IntEnum, auto

import asyncssh

from sparkctl.tasks import together

# A forwarded agent answers over its login's connection.
ANSWER_TIMEOUT = 2.0


class Usability(IntEnum):
    GONE = auto()
    LISTENS = auto()
    HAS_KEYS = auto()


async def is_better_agent(offered: str, than: str | None) -> bool:
    if offered == than:
        return False
    new, old = await together([_usability(offered), _usability(than)])
    return new > old


async def _usability(path: str | None) -> Usability:
    found = Usability.GONE
    if path:
        with contextlib.suppress(OSError, ValueError):
            async with asyncio.timeout(ANSWER_TIMEOUT), asyncssh.connect_agent(path) as agent:
                found = Usability.LISTENS
                if await agent.get_keys():
                    found = Usability.HAS_KEYS
    return found

"""Requests the owner's URL each minute, so that a service outside can raise the alarm when the requests stop."""

import asyncio
from collections.abc import Callable

from sparkctl.clock import monotonic
from sparkctl.cluster.problems import Problems
from sparkctl.cluster.secrets import read_url
from sparkctl.config.power import Heartbeat
from sparkctl.errors import ConfigError
from sparkctl.node.power import web

INTERVAL = 60.0
DEADLINE = 20.0
TURNING_WITHIN = 10.0


async def beat(setting: Heartbeat, last_turn: Callable[[], float | None], problems: Problems) -> None:
    """`last_turn` says when supervision last finished a check."""
    try:
        while True:
            began, turn = monotonic(), last_turn()
            if turn is None or began - turn > TURNING_WITHIN:
                await asyncio.sleep(1.0)
                continue
            problem = await _request(setting.url_file)
            problems.set("heartbeat", problem and f"the heartbeat did not get through: {problem}")
            await asyncio.sleep(began + INTERVAL - monotonic())
    finally:
        problems.set("heartbeat", None)


async def _request(file: str) -> str | None:
    try:
        reply = await asyncio.to_thread(web.send, read_url("the heartbeat", file), {}, None, DEADLINE)
    except ConfigError as error:
        return str(error)
    except web.NoAnswer as error:
        return f"{error}; check the URL in {file}"
    return (
        None if reply.status < 300 else f"it was answered with status {reply.status}; check the URL in {file}"
    )

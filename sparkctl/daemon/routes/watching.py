"""The routes that say what is happening, and what happened."""

import asyncio
import dataclasses

from sparkctl.control.logs import follow_logs, read_logs
from sparkctl.control.status import status as status_now
from sparkctl.daemon.routes.route import Body, Daemon, Route, Stream, done
from sparkctl.daemon.survival import survival_warning
from sparkctl.errors import Exit
from sparkctl.policy.health import HEALTHY


async def status(daemon: Daemon, body: Body) -> Stream:
    world = daemon.world
    result = await status_now(world, daemon.reconciler.current)
    if world.groups(world.store.wanted):
        result["survival"] = survival_warning(world.home, world.fleet)
    yield done(result, Exit.OK if result["state"] in HEALTHY else Exit.FAILED)


async def logs(daemon: Daemon, body: Body) -> Stream:
    wanted = (daemon.world, body["workload"], body["rank"], body["lines"])
    if body["follow"]:
        async for piece in follow_logs(*wanted):
            yield piece
    pieces = await read_logs(*wanted)
    yield done({"logs": pieces}, Exit.FAILED if any(piece["error"] for piece in pieces) else Exit.OK)


async def events(daemon: Daemon, body: Body) -> Stream:
    store = daemon.world.store
    found = store.events(body["limit"])
    last = 0
    while body["follow"]:
        for last, event in found:  # noqa: B007
            yield dataclasses.asdict(event)
        await asyncio.sleep(0.2)
        found = store.events(1000, after=last)
    yield done({"events": [dataclasses.asdict(event) for _, event in found]})


ROUTES: dict[str, Route] = {"status": status, "logs": logs, "events": events}

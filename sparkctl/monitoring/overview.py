"""`status`, with what the gateway says of itself."""

import asyncio

from sparkctl.control.run import Run
from sparkctl.control.status import status
from sparkctl.control.world import World
from sparkctl.documents import Document
from sparkctl.gateway import state
from sparkctl.tasks import together

FIGURES = ("url", "open", "held", "total", "refused", "clients")


async def overview(world: World, running: Run | None) -> Document:
    cluster, gateway = await together([status(world, running), _gateway(world)])
    # Only now is it known whether cluster.yaml asks for one.
    return cluster | {"gateway": gateway if world.cluster.gateway or gateway["state"] == "up" else None}


async def _gateway(world: World) -> Document:
    said: Document = {}
    if state.running(world.home):
        said = dict(await asyncio.to_thread(state.read_state, world.home) or {})
    return {"state": "up" if said.get("url") else "down", **{key: said.get(key) for key in FIGURES}}

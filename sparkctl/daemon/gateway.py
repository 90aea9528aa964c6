"""Keeps the gateway running, and told of what serves."""

import asyncio

from sparkctl.control.gateway import tell_gateway
from sparkctl.control.reconciler import Reconciler
from sparkctl.control.world import World

LOOK_EVERY = 1.0


async def keep_gateway(world: World, reconciler: Reconciler) -> None:
    while True:
        # Made first, so that news which comes while the gateway is being told is not missed.
        news = asyncio.create_task(world.wake.wait())
        try:
            try:
                await tell_gateway(world)
            except Exception as error:  # a damaged store must not leave it untold for good
                world.report_trouble("cannot keep the gateway", error)
            await asyncio.wait([news], timeout=None if world.gateway.is_ended else LOOK_EVERY)
        finally:
            news.cancel()

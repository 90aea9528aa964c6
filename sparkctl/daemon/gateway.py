"""Keeps the gateway running, and told of what serves."""

from sparkctl.control.reconciler import Reconciler
from sparkctl.control.world import World


async def keep_gateway(world: World, reconciler: Reconciler) -> None:
    pass

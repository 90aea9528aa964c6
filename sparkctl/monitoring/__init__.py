"""Metrics and notifications."""

from sparkctl.control.reconciler import Reconciler
from sparkctl.control.world import World


async def monitor(world: World, reconciler: Reconciler) -> None:
    pass

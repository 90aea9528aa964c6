"""Metrics and notifications. Neither is so much as imported until cluster.yaml asks for it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from sparkctl.config.monitoring import Metrics
from sparkctl.control.reconciler import Reconciler
from sparkctl.control.world import World
from sparkctl.tasks import end, together

T = TypeVar("T")


async def monitor(world: World, reconciler: Reconciler) -> None:
    async def export(settings: Metrics) -> None:
        from sparkctl.monitoring.exporter import export

        await export(world, reconciler, settings)

    async def notify(_: bool) -> None:
        from sparkctl.monitoring.clocks import watch_clocks
        from sparkctl.monitoring.notifier import Notifier

        await together([Notifier(world, reconciler).run(), watch_clocks(world)])

    await together(
        [
            _while_set(world, lambda: world.cluster.metrics, export),
            _while_set(world, lambda: bool(world.cluster.notify), notify),
        ]
    )


async def _while_set(
    world: World, setting: Callable[[], T | None], work: Callable[[T], Coroutine[Any, Any, None]]
) -> None:
    """Runs `work` with the setting, and begins it again when that changes."""
    while True:
        value = setting()
        tasks = [asyncio.create_task(work(value))] if value else []
        try:
            while setting() == value:
                await asyncio.sleep(0)  # the event is still set until `observe` has had its turn
                await world.fleet_changed.wait()
        finally:
            await end(tasks)

"""Metrics and notifications. Neither is so much as imported until cluster.yaml asks for it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from sparkctl.cluster.context import Context
from sparkctl.config.monitoring import Metrics
from sparkctl.control.reconciler import Reconciler
from sparkctl.tasks import end, together

T = TypeVar("T")


async def monitor(context: Context, reconciler: Reconciler) -> None:
    async def export(settings: Metrics) -> None:
        from sparkctl.monitoring.prometheus.exporter import export

        await export(context, reconciler, settings)

    async def notify(_: bool) -> None:
        from sparkctl.control.supervision.gpu_clocks import watch_gpu_clocks
        from sparkctl.monitoring.notify.notifier import Notifier

        await together([Notifier(context, reconciler).run(), watch_gpu_clocks(context)])

    await together(
        [
            _while_set(context, lambda: context.cluster.metrics, export),
            _while_set(context, lambda: bool(context.cluster.notify), notify),
        ]
    )


async def _while_set(
    context: Context, setting: Callable[[], T | None], work: Callable[[T], Coroutine[Any, Any, None]]
) -> None:
    """Runs `work` with the setting, and begins it again when that changes."""
    while True:
        value = setting()
        tasks = [asyncio.create_task(work(value))] if value else []
        try:
            while setting() == value:
                await asyncio.sleep(0)  # the event is still set until `observe` has had its turn
                await context.fleet_changed.wait()
        finally:
            await end(tasks)

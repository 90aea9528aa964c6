"""Keeps the gateway running, and told of what serves."""

import asyncio

from sparkctl.cluster.context import Context
from sparkctl.cluster.gateway_manager import tell_gateway
from sparkctl.control.reconciler import Reconciler

POLL_INTERVAL = 1.0


async def keep_gateway(context: Context, reconciler: Reconciler) -> None:
    while True:
        # Made first, so that news which comes while the gateway is being told is not missed.
        state = asyncio.create_task(context.wake.wait())
        try:
            try:
                await tell_gateway(context)
            except Exception as error:  # a damaged store must not leave it untold for good
                context.report_trouble("cannot keep the gateway", error)
            await asyncio.wait([state], timeout=None if context.gateway.is_ended else POLL_INTERVAL)
        finally:
            state.cancel()

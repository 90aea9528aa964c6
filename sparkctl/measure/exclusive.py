"""Has the gateway hold its other clients while a model is measured."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncIterator

from sparkctl.cluster.context import Context
from sparkctl.errors import SparkctlError
from sparkctl.gateway.holds import Hold, lift_hold, put_hold
from sparkctl.measure.target import ModelUnderTest
from sparkctl.tasks import in_background

# A daemon that is killed holds nobody for longer than this.
LASTS, RENEWED_EVERY = 10.0, 2.0


@contextlib.asynccontextmanager
async def holding_clients(tested: ModelUnderTest) -> AsyncIterator[None]:
    """Hold the requests for the model, and for the others on its nodes."""
    context, name = tested.context, f"measurement {uuid.uuid4()}"
    if context.config.current.gateway is None:
        yield
        return
    workloads = tuple({tested.launch.workload, *(launch.workload for launch in tested.neighbours())})

    async def renew() -> None:
        while True:
            await asyncio.sleep(RENEWED_EVERY)
            _hold(context, name, workloads)

    _hold(context, name, workloads)
    try:
        async with in_background(renew()):
            yield
    finally:
        with contextlib.suppress(OSError):
            lift_hold(context.home, name)


def _hold(context: Context, name: str, workloads: tuple[str, ...]) -> None:
    try:
        put_hold(context.home, name, Hold(time.time() + LASTS, workloads=workloads))
    except OSError as error:
        raise SparkctlError(
            f"cannot hold the gateway's clients: {error.filename}: {error.strerror}"
        ) from error

"""Reads the GPU clocks once a minute while notifications are on, since one may stick long after a launch."""

import asyncio
from collections.abc import Awaitable, Callable

from sparkctl.cluster.context import Context
from sparkctl.control.steps.post_start import read_clocks_again
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.store.records import Launch
from sparkctl.tasks import together
from sparkctl.wire.facts import Gpu

READ_INTERVAL = 60.0
GpuReader = Callable[[str], Awaitable[Gpu | None]]


async def watch_gpu_clocks(context: Context, read_gpu: GpuReader) -> None:
    while True:
        try:
            await together(_check(context, launch, read_gpu) for launch in context.store.serving())
        except Exception as error:  # a full disk under the store must not end the watch
            context.problems.report_error("cannot note a GPU's clock", error)
        await asyncio.sleep(READ_INTERVAL)


async def _check(context: Context, launch: Launch, read_gpu: GpuReader) -> None:
    async def level(node: str) -> str:
        cap, gpu = context.nodes[node].node.clock_cap_mhz, await read_gpu(node)
        return judge_clock(gpu.samples if gpu else (), cap).level

    if all(map(context.nodes.is_reachable, launch.nodes)):
        levels = await together(map(level, launch.nodes))
        stuck, known = levels.count("fail"), len(launch.stuck_clocks)
        # A second reading decides, so that one slow moment is not enough.
        if stuck > known or stuck + levels.count("unknown") < known:
            await read_clocks_again(context, context.events, launch)

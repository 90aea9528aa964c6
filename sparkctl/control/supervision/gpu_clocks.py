"""A clock may stick long after a launch. For an owner who wants to be told, it is read once a minute."""

import asyncio

from sparkctl.cluster.context import Context
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.post_start import read_clocks_again
from sparkctl.monitoring.sampler import sampler_of
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.store.records import Launch, Options
from sparkctl.tasks import together

READ_INTERVAL = 60.0


async def watch_gpu_clocks(context: Context) -> None:
    while True:
        try:
            serving = context.store.serving()
            await together(_check(context, launch) for launch in serving)
        except Exception as error:  # a full disk under the store must not end the watch
            context.report_trouble("cannot note a GPU's clock", error)
        await asyncio.sleep(READ_INTERVAL)


async def _check(context: Context, launch: Launch) -> None:
    async def level(node: str) -> str:
        cap, gpu = context.fleet[node].node.clock_cap_mhz, await sampler_of(context).gpu(node)
        return judge_clock(gpu.samples if gpu else (), cap).level

    if all(map(context.is_reachable, launch.nodes)):
        levels = await together(map(level, launch.nodes))
        stuck, known = levels.count("fail"), len(launch.stuck_clocks)
        # A second reading decides, so that one slow moment is not enough.
        if stuck > known or stuck + levels.count("unknown") < known:
            await read_clocks_again(RunningOperation(context, "clock", Options()), launch)

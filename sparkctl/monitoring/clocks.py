"""A clock may stick long after a launch. For an owner who wants to be told, it is read once a minute."""

import asyncio

from sparkctl.control.review import read_clocks_again
from sparkctl.control.run import Run
from sparkctl.control.world import World
from sparkctl.monitoring.sampler import sampler_of
from sparkctl.policy.clock import judge_clock
from sparkctl.store.records import Launch, Options
from sparkctl.tasks import together

READ_EVERY = 60.0


async def watch_clocks(world: World) -> None:
    while True:
        try:
            serving = world.store.serving()
            await together(_check(world, launch) for launch in serving)
        except Exception as error:  # a full disk under the store must not end the watch
            world.report_trouble("cannot note a GPU's clock", error)
        await asyncio.sleep(READ_EVERY)


async def _check(world: World, launch: Launch) -> None:
    async def level(node: str) -> str:
        cap, gpu = world.fleet[node].node.clock_cap_mhz, await sampler_of(world).gpu(node)
        return judge_clock(gpu.samples if gpu else (), cap).level

    if all(map(world.is_in_sight, launch.nodes)):
        levels = await together(map(level, launch.nodes))
        stuck, known = levels.count("fail"), len(launch.stuck_clocks)
        # A second reading decides, so that one slow moment is not enough.
        if stuck > known or stuck + levels.count("unknown") < known:
            await read_clocks_again(Run(world, "clock", Options()), launch)

"""Lets a server finish its open requests or its queue."""

from sparkctl.control.pace import looks
from sparkctl.control.run import Run
from sparkctl.control.server import Server
from sparkctl.store.records import Launch
from sparkctl.units import show_time

# One lost answer from a busy server must not cut its requests off.
UNREADABLE_IN_A_ROW = 3


async def drain(run: Run, launch: Launch, at_the_deadline: str = "are cut off") -> None:
    placed = run.world.placed(launch)
    if placed is None or placed.engine.load_path is None:
        return
    limit, shown, unreadable = placed.settings.timeouts.drain, None, 0
    async for _ in looks(limit, slowest=0.5):
        load = await Server(run.world, launch).load(placed.engine)
        unreadable = 0 if load else unreadable + 1
        hung = (vitals := run.world.vitals.get(launch.id)) and vitals.hung
        if hung or (load and not load.requests):
            return
        if unreadable >= UNREADABLE_IN_A_ROW:
            run.say(
                "warning", "its open requests cannot be counted, so none is waited for", workload=launch.group
            )
            return
        if load and load.requests != shown:
            shown = load.requests
            run.say(
                "draining",
                f"waiting for {shown} open request(s), up to {show_time(limit)}",
                workload=launch.group,
            )
    if shown:
        message = f"{shown} request(s) still open after {show_time(limit)} {at_the_deadline}"
        run.say("warning", message, workload=launch.group)

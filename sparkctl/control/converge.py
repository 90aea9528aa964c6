"""Brings the nodes to a goal. It starts from what it sees, so it is safe to run again at any point."""

import asyncio
from collections.abc import Sequence

from sparkctl.control.facts import gather
from sparkctl.control.launch import launch_group, note_probe
from sparkctl.control.run import Run, end, together
from sparkctl.control.server import Server
from sparkctl.control.stop import stop_all
from sparkctl.errors import SparkctlError
from sparkctl.plan.ranks import plan_group
from sparkctl.plan.release import Group
from sparkctl.policy.switch import Switch, plan_switch, start_order, unrecorded
from sparkctl.store.records import Goal, Launch

# For a server that was left running, and may have a queue.
ANSWER_WITHIN = 60.0


async def converge(run: Run, goal: Goal | None, *, all_or_nothing: bool) -> None:
    """With `all_or_nothing` the first failure ends the other launches, since they would be undone anyway."""
    groups = run.world.groups(goal)
    switch = await _look_and_plan(run, goal, groups)
    owed = await stop_all(run, switch.stop)
    blocked = {
        node
        for launch in run.world.store.live_launches()
        if launch.phase == "stopping"
        for node in launch.nodes
    }
    if owed and await _still_occupied(
        run, blocked & {node for group in switch.start for node in group.nodes}
    ):
        raise SparkctlError("\n".join(owed))
    if goal:
        unfinished = [(group, launch) for group, launch in switch.keep if launch.phase == "starting"]
        await _launch_all(
            run, goal, [*unfinished, *((group, None) for group in switch.start)], all_or_nothing
        )
    if owed and run.kind == "down":
        raise SparkctlError("\n".join(owed))
    for problem in owed:
        run.say("warning", problem)


async def _look_and_plan(run: Run, goal: Goal | None, groups: Sequence[Group]) -> Switch:
    world = run.world
    launches = world.store.live_launches()
    nodes = [node for group in groups for node in group.nodes]
    nodes += [node for launch in launches for node in launch.nodes]
    nodes += [name for name, client in world.fleet.items() if client.connected]
    seen = world.seen(await world.look(nodes))
    launches += [world.store.save(launch) for launch in unrecorded(groups, launches, seen)]
    switch = plan_switch(groups, launches, seen, run.options.replace)
    for group, launch in switch.keep:
        if launch.release is None:
            await _adopt(run, group, launch)
        if goal and launch.release != goal.release:
            launch.release = goal.release  # so that its new timeouts and expectations hold
            world.store.save(launch)
    return switch


async def _adopt(run: Run, group: Group, launch: Launch) -> None:
    answers = await gather(run.world, group.workload.node_names, pinned=[group])
    if silent := [f"{node}: {reason}" for node, reason in answers.failures.items() if node in group.nodes]:
        raise SparkctlError(f"cannot adopt {group.name} on {silent[0]}")
    note_probe(group, launch, plan_group(group, answers.replies, run.world.store.cluster_id, launch.id)[0])
    launch.operation = run.operation
    run.say("adopted", "its ranks run already, as this profile wants them", workload=group.name)


async def _still_occupied(run: Run, nodes: set[str]) -> bool:
    """An owed stop blocks only the nodes on which a rank is not seen gone."""
    owed = {
        p.id
        for launch in run.world.store.live_launches()
        if launch.phase == "stopping"
        for p in launch.places
    }
    answers = await run.world.look(nodes)
    left = (rank for news in answers.replies.values() for rank in news.ranks if rank.id in owed)
    return bool(answers.failures) or any(left)


async def _launch_all(
    run: Run, goal: Goal, work: list[tuple[Group, Launch | None]], all_or_nothing: bool
) -> None:
    """Groups that share a node take turns, because each sizes itself from the memory that is left."""
    tasks: list[tuple[Group, asyncio.Task[None]]] = []

    async def in_turn(group: Group, found: Launch | None, before: list[asyncio.Task[None]]) -> None:
        if before:
            await asyncio.wait(before)
        await launch_group(run, goal.release, group, found)

    for group, found in sorted(work, key=lambda item: (item[1] is None, start_order(item[0]))):
        before = [task for other, task in tasks if set(other.nodes) & set(group.nodes)]
        tasks.append((group, asyncio.create_task(in_turn(group, found, before))))
    try:
        if tasks and not all_or_nothing:
            await asyncio.wait([task for _, task in tasks])
        await together(task for _, task in tasks)
    finally:
        await end(task for _, task in tasks)


async def confirm(run: Run, kept: Sequence[tuple[Group, Launch]]) -> list[str]:
    """Asks the models that were left running for a token, and says which gave none."""

    async def one(group: Group, launch: Launch) -> str | None:
        if launch.phase == "serving" and group.workload.answers_completions:
            within = min(ANSWER_WITHIN, group.workload.settings.timeouts.stall)
            if not (answer := await Server(run.world, launch).completes(within)).ok:
                return f"{group.name} runs but does not answer ({answer.detail}); try `sparkctl restart`"
        run.tell("kept", "already running, and left as it is", workload=group.name)
        return None

    return list(filter(None, await together(one(*pair) for pair in kept)))

"""Brings the nodes to a goal. It starts from what it sees, so it is safe to run again at any point."""

import asyncio

from sparkctl.cluster.facts import FactsQuery, gather
from sparkctl.cluster.node_settings import guard_settings
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps import services
from sparkctl.control.steps.launch import LaunchFailed, launch_group, note_probe
from sparkctl.control.steps.stop import still_occupied, stop
from sparkctl.control.steps.tune import tune
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.ranks import plan_group
from sparkctl.plan.release import Group, nodes_of
from sparkctl.policy.switch import Switch, plan_switch, start_order, unrecorded
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import DesiredState, Launch, LaunchPhase, OperationKind
from sparkctl.tasks import end, together
from sparkctl.wire.requests import SetGuard


async def converge(
    run: RunningOperation, goal: DesiredState | None, previous: DesiredState | None, *, all_or_nothing: bool
) -> None:
    """Stop and start what differs. With `all_or_nothing`, one failed launch ends the others."""
    context = run.context
    switch = await _look_and_plan(run, goal)
    work = [(group, launch) for group, launch in switch.keep if launch.phase is LaunchPhase.STARTING]
    arriving = set(nodes_of([*switch.start, *(group for group, _ in work)]))
    run.busy_nodes = arriving | {node for launch, _ in switch.stop for node in launch.nodes}

    unconfirmed = await together(stop(run, launch, reason) for launch, reason in switch.stop)
    problems = [problem for own in unconfirmed for problem in own]
    if goal:
        arriving |= set(job.node_names if (job := context.goals.job(goal)) else ())
        if problems and await still_occupied(context, arriving):
            raise SparkctlError("\n".join(problems))
        await services.displace(run, goal, previous)
        problems += await services.restore(run, goal)
        await _refresh_settings(run, set(nodes_of(group for group, _ in switch.keep)) - arriving)
        await _launch_all(run, goal, [*work, *((group, None) for group in switch.start)], all_or_nothing)
    if problems and run.kind is OperationKind.DOWN:
        raise SparkctlError("\n".join(problems))
    for problem in problems:
        run.record(EventKind.WARNING, problem)


async def _look_and_plan(run: RunningOperation, goal: DesiredState | None) -> Switch:
    context = run.context
    groups, launches = context.goals.groups(goal), context.store.live_launches()
    nodes = nodes_of(groups) + [node for launch in launches for node in launch.nodes]
    answers = await context.nodes.fetch_states([*nodes, *context.nodes.reachable()])
    seen = context.nodes.ranks_seen(answers.replies)
    launches += [context.store.save(launch) for launch in unrecorded(groups, launches, seen)]
    switch = plan_switch(groups, launches, seen, run.options)
    for group, launch in switch.keep:
        if launch.release is None:
            await _adopt(run, group, launch)
        if goal and launch.release != goal.release:
            launch.release = goal.release  # so that its new timeouts and expectations hold
            context.store.save(launch)
            context.goals.note_measures(launch)
    return switch


async def _adopt(run: RunningOperation, group: Group, launch: Launch) -> None:
    answers = await gather(run.context, group.workload.node_names, FactsQuery(pinned=[group]))
    if silent := [f"{node}: {reason}" for node, reason in answers.failures.items() if node in group.nodes]:
        raise SparkctlError(f"cannot adopt {group.name} on {silent[0]}")
    note_probe(group, launch, plan_group(group, answers.replies, run.context.store.cluster_id, launch.id)[0])
    launch.operation = run.operation
    run.record(EventKind.ADOPTED, "its ranks run already, as this profile wants them", workload=group.name)


async def _refresh_settings(run: RunningOperation, nodes: set[str]) -> None:
    """Send the new profile's guard thresholds and classes to the nodes on which nothing starts."""

    async def one(client: NodeClient) -> None:
        await client.ask(SetGuard(guard_settings(run.context, client)))
        await tune(run.context, run, client)

    await run.context.nodes.each(run.context.nodes.reachable(nodes), one)


async def _launch_all(
    run: RunningOperation, goal: DesiredState, work: list[tuple[Group, Launch | None]], all_or_nothing: bool
) -> None:
    """Launch the groups. Those that share a node go one by one, since each sizes itself from the memory left."""
    tasks: list[tuple[Group, asyncio.Task[None]]] = []

    async def in_turn(group: Group, found: Launch | None, before: list[asyncio.Task[None]]) -> None:
        if before:
            await asyncio.wait(before)
        try:
            await launch_group(run, goal.release, group, found)
        except LaunchFailed as failure:
            if failure.is_final:
                run.context.goals.halt(group.name, str(failure).partition("\n")[0])
            raise

    for group, found in sorted(work, key=lambda item: (item[1] is None, start_order(item[0]))):
        before = [task for other, task in tasks if set(other.nodes) & set(group.nodes)]
        tasks.append((group, asyncio.create_task(in_turn(group, found, before))))
    try:
        if tasks and not all_or_nothing:
            await asyncio.wait([task for _, task in tasks])
        await together(task for _, task in tasks)
    finally:
        await end(task for _, task in tasks)

"""Brings an operation's workloads to what is wanted. It starts from what it sees, so it is safe to run again."""

import asyncio
from collections.abc import Collection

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
from sparkctl.store.records import Launch, LaunchPhase, OperationKind
from sparkctl.store.wanted import Wanted
from sparkctl.tasks import end, together
from sparkctl.wire.requests import SetGuard

Work = tuple[Group, Launch | None]


async def converge(
    run: RunningOperation, own: Collection[str], previous: Wanted, *, all_or_nothing: bool
) -> dict[str, str]:
    """Stop and start what differs, and return the failures of workloads outside the `own` layers.

    A failure inside them is raised. With `all_or_nothing`, it also ends the other launches.
    """
    context = run.context
    switch, seen = await _look_and_plan(run)
    wanted = context.goals.wanted
    work: list[Work] = [
        (group, launch) for group, launch in switch.keep if launch.phase is LaunchPhase.STARTING
    ]
    work += [(group, None) for group in switch.start if not context.store.budget(group.name).halted]
    essential = {group.name for key in own for group in wanted.groups_of(key)}
    work = [one for one in work if one[0].name in essential or _is_in_reach(run, one[0], seen)]
    job_nodes = [
        node
        for key in own
        if key in wanted.layers and (job := wanted.releases[key].job)
        for node in job.node_names
    ]

    unconfirmed = await together(stop(run, launch, reason) for launch, reason in switch.stop)
    problems = [problem for some in unconfirmed for problem in some]
    arriving = {*nodes_of(group for group, _ in work if group.name in essential), *job_nodes}
    if problems and await still_occupied(context, arriving):
        raise SparkctlError("\n".join(problems))
    await services.displace(run, previous, arriving)
    problems += await services.restore(
        run,
        (one for one in services.pending_starts(context) if one.node in run.busy_nodes and one.node in seen),
    )
    await _refresh_settings(run, set(nodes_of(wanted.groups)).intersection(seen) - arriving)
    failed = await _launch_all(run, wanted, work, essential, all_or_nothing)
    if problems and run.kind is OperationKind.DOWN:
        raise SparkctlError("\n".join(problems))
    for problem in (*problems, *failed.values()):
        run.record(EventKind.WARNING, problem)
    return failed


def _is_in_reach(run: RunningOperation, group: Group, seen: Collection[str]) -> bool:
    if away := [node for node in group.nodes if node not in seen]:
        run.record(EventKind.WARNING, f"it will be started when {away[0]} answers", workload=group.name)
    return not away


async def _look_and_plan(run: RunningOperation) -> tuple[Switch, Collection[str]]:
    context, earlier = run.context, run.context.store.live_launches()
    # On the nodes of another operation, a rank that the store does not know may be an item of its job.
    foreign = context.activity.nodes_of_others(run).difference(run.stored.claim.nodes)
    answers = await context.nodes.fetch_states([*run.stored.claim.nodes, *context.nodes.answering()])
    foreign |= context.activity.nodes_of_others(run).difference(run.stored.claim.nodes)
    seen, wanted, launches = (
        context.nodes.ranks_seen(answers.replies),
        context.goals.wanted,
        context.store.live_launches(),
    )
    ours = {node: ranks for node, ranks in seen.items() if node not in foreign}
    launches += map(context.store.save, unrecorded(wanted.groups, wanted.jobs, [*earlier, *launches], ours))
    free = [launch for launch in launches if not context.activity.is_stopping(launch.id)]
    switch = plan_switch(wanted.groups, free, seen, run.options, nodes_of(wanted.jobs), wanted.gave_way)
    for group, launch in switch.keep:
        if launch.release is None:
            await _adopt(run, group, launch)
    context.goals.follow_releases([launch for _, launch in switch.keep])
    return switch, seen


async def _adopt(run: RunningOperation, group: Group, launch: Launch) -> None:
    answers = await gather(run.context, group.workload.node_names, FactsQuery(pinned=[group]))
    if silent := [f"{node}: {reason}" for node, reason in answers.failures.items() if node in group.nodes]:
        raise SparkctlError(f"cannot adopt {group.name} on {silent[0]}")
    note_probe(group, launch, plan_group(group, answers.replies, run.context.store.cluster_id, launch.id)[0])
    launch.operation = run.operation
    run.record(
        EventKind.ADOPTED,
        "its ranks already run as this profile wants them, so they are kept",
        workload=group.name,
    )


async def _refresh_settings(run: RunningOperation, nodes: set[str]) -> None:
    """Send the new profile's guard thresholds and classes to the nodes on which nothing starts."""

    async def one(client: NodeClient) -> None:
        await client.ask(SetGuard(guard_settings(run.context, client)))
        await tune(run.context, run, client)

    await run.context.nodes.each(run.context.nodes.reachable(nodes), one)


async def _launch_all(
    run: RunningOperation, wanted: Wanted, work: list[Work], essential: Collection[str], all_or_nothing: bool
) -> dict[str, str]:
    """Launch the groups. Those that share a node go one by one, since each sizes itself from the memory left."""
    tasks: list[tuple[Group, asyncio.Task[None]]] = []
    pending, failed = [group for group, _ in work], {}

    def release_the_rest() -> None:
        run.busy_nodes &= set(nodes_of(pending))
        run.busy_workloads = {group.workload.name for group in pending}
        run.context.changes.announce()

    async def in_turn(group: Group, found: Launch | None, before: list[asyncio.Task[None]]) -> None:
        if before:
            await asyncio.wait(before)
        try:
            await launch_group(run, wanted.layer(group).release, group, found)
        except LaunchFailed as failure:
            if failure.is_final and (group.name in essential or run.kind is OperationKind.UP):
                run.context.goals.halt(group.name, failure.reason)
            if group.name in essential:
                raise
            failed[group.workload.name] = str(failure)
        pending.remove(group)
        release_the_rest()

    release_the_rest()
    for group, found in sorted(work, key=lambda item: (item[1] is None, start_order(item[0]))):
        before = [task for other, task in tasks if set(other.nodes) & set(group.nodes)]
        tasks.append((group, asyncio.create_task(in_turn(group, found, before))))
    try:
        if tasks and not all_or_nothing:
            await asyncio.wait([task for _, task in tasks])
        await together(task for _, task in tasks)
    finally:
        await end(task for _, task in tasks)
    return failed

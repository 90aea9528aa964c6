"""Waits for the memory of stopped ranks to come back before anything new starts."""

from collections.abc import Mapping, Sequence

from sparkctl.cluster.context import Context
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.drain import drain
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group
from sparkctl.policy.memory import SLACK, held_by, holders, pooled, unreleased_bytes
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import Launch
from sparkctl.tasks import poll
from sparkctl.units import show_size
from sparkctl.wire.facts import Facts
from sparkctl.wire.guard import CacheDrop
from sparkctl.wire.memory import pools_memory
from sparkctl.wire.ranks import Baseline
from sparkctl.wire.requests import DropCaches, Gather, Unload, WatchNode

DROP_DEADLINE = 200.0
POOLED_TIMEOUT = 15.0
UNLOAD_TIMEOUT = 30.0


def still_due(context: Context) -> dict[str, Baseline]:
    """Return the available memory that each node should get back to after a recent stop."""
    pending = (one for one in context.store.launches() if one.memory_deadline > context.now())
    dues = [item for one in pending for item in one.memory_due.items()]
    return dict(sorted(dues, key=lambda item: item[1].available))


async def wait_for_release(run: RunningOperation, group: Group, client: NodeClient) -> None:
    """Wait for the memory of all that was lately stopped on this node, by this operation or an earlier one."""
    store, node, now = run.context.store, client.node.name, run.context.now()
    pending = [one for one in store.launches() if node in one.memory_due and one.memory_deadline > now]
    if not pending:
        return
    due = max((one.memory_due[node] for one in pending), key=lambda due: due.available)
    limit = max(one.memory_deadline for one in pending) - now
    problem = await await_memory(run, group, client, due, limit)
    # Read again, because the other nodes settle their own share of the same records meanwhile.
    for launch in store.launches():
        if node in launch.memory_due and any(one.id == launch.id for one in pending):
            del launch.memory_due[node]
            store.save(launch)
    if problem:
        raise SparkctlError(problem)


async def await_memory(
    run: RunningOperation, group: Group, client: NodeClient, due: Baseline, limit: float
) -> str | None:
    """Wait for a node's memory, and return how much is still missing at the deadline."""
    node = client.node.name
    drop: CacheDrop | None = None
    async for waited in poll(limit):
        memory = (await client.ask(WatchNode())).memory
        if memory is None or memory.available >= due.available - SLACK:
            return None
        facts = await client.ask(Gather())
        if not (missing := unreleased_bytes(due, facts)):
            return None
        if drop is None:
            message = f"waiting for {show_size(missing)} to come back from the ranks that were stopped"
            run.record(EventKind.MEMORY, message, node=node, workload=group.name)
            drop = await client.ask(DropCaches(), DROP_DEADLINE)
        elif not drop.as_root and pools_memory(facts.driver) and waited >= min(limit, POOLED_TIMEOUT):
            message = (
                f"driver {facts.driver} may keep {show_size(missing)} pooled; "
                "only root can free that, which `sparkctl setup` allows"
            )
            run.record(EventKind.WARNING, message, node=node, workload=group.name)
            return None
    return (
        f"{show_size(missing)} on {node} did not come back within `timeouts.memory` of the stop; "
        f"{holders(facts) or 'no process holds it, so the GPU driver does'}\n  next: "
        f"if it stays so, run `sudo reboot` on {node}"
    )


async def empty_pools(run: RunningOperation, facts: Mapping[str, Facts]) -> list[str]:
    """Make the driver give back the freed memory that it keeps, and return the nodes on which that was done."""
    context = run.context

    async def one(client: NodeClient) -> bool:
        node = client.node.name
        size, boot = pooled(facts[node]), facts[node].boot_id
        # What an earlier drop did not free is no pool, and each drop costs the running servers page faults.
        if not size or abs(size - context.memory_not_pooled.get((node, boot), 0)) < SLACK:
            return False
        keeps = f"driver {facts[node].driver} kept about {show_size(size)} of freed memory"
        if not (await client.ask(DropCaches(), DROP_DEADLINE)).as_root:
            return False
        context.memory_not_pooled[node, boot] = left = pooled(await client.ask(Gather()))
        if size - left >= SLACK:
            run.record(EventKind.MEMORY, f"{keeps}, and gave it back when the caches were dropped", node=node)
        return True

    return [node for node, dropped in (await context.nodes.each(facts, one)).replies.items() if dropped]


async def unload(run: RunningOperation, client: NodeClient, neighbours: Sequence[Launch]) -> None:
    """Have the neighbours unload their models first, since a model sizes itself once, from the memory that is free."""
    for launch in neighbours:
        rank = launch.places[0].id
        if (before := held_by(await client.ask(Gather()), [rank])) <= SLACK:
            continue
        if run.options.drain:
            await drain(run, launch, "will be left to run")
        await client.ask(Unload(rank))
        async for _ in poll(UNLOAD_TIMEOUT):
            if (held := held_by(await client.ask(Gather()), [rank])) <= SLACK:
                break
        message = f"asked to unload its models: it held {show_size(before)}, and now holds {show_size(held)}"
        kind = EventKind.UNLOADED if held <= SLACK else EventKind.WARNING
        run.record(kind, message, workload=launch.group, node=client.node.name)

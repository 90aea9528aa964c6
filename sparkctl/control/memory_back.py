"""Sees memory come back before anything new is started on it."""

import time
from collections.abc import Sequence

from sparkctl.control.drain import drain
from sparkctl.control.pace import looks
from sparkctl.control.run import Run
from sparkctl.errors import SparkctlError
from sparkctl.plan.release import Group
from sparkctl.policy.memory import SLACK, driver_pools_memory, held_by, holders, still_out
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import Launch
from sparkctl.units import show_size
from sparkctl.wire.ranks import Baseline
from sparkctl.wire.requests import CacheDrop, DropCaches, Gather, Unload, Watch

DROP_DEADLINE = 200.0
POOLED_PATIENCE = 15.0
UNLOAD_PATIENCE = 30.0


async def after_stops(run: Run, group: Group, client: NodeClient) -> None:
    """For whatever was stopped on this node lately, by this operation or an earlier one."""
    store, node, now = run.world.store, client.node.name, time.time()
    owing = {one.id: one for one in store.launches() if node in one.memory_due and one.memory_deadline > now}
    if not owing:
        return
    due = max((one.memory_due[node] for one in owing.values()), key=lambda due: due.available)
    limit = max(one.memory_deadline for one in owing.values()) - now
    problem = await await_memory(run, group, client, due, limit)
    # Read again, because the other nodes settle their own share of the same records meanwhile.
    for launch in store.launches():
        if launch.id in owing and node in launch.memory_due:
            del launch.memory_due[node]
            store.save(launch)
    if problem:
        raise SparkctlError(problem)


async def await_memory(run: Run, group: Group, client: NodeClient, due: Baseline, limit: float) -> str | None:
    """What is still out at the deadline, if anything."""
    node = client.node.name
    drop: CacheDrop | None = None
    async for waited in looks(limit):
        memory = (await client.ask(Watch())).memory
        if memory is None or memory.available >= due.available - SLACK:
            return None
        facts = await client.ask(Gather())
        if not (missing := still_out(due, facts)):
            return None
        if drop is None:
            run.say(
                "memory", f"waiting for {show_size(missing)} to come back", node=node, workload=group.name
            )
            drop = await client.ask(DropCaches(), DROP_DEADLINE)
        elif not drop.as_root and driver_pools_memory(facts) and waited >= min(limit, POOLED_PATIENCE):
            message = f"driver {facts.driver} may keep {show_size(missing)} pooled; only root can free that"
            run.say("warning", message, node=node, workload=group.name)
            return None
    return (
        f"{show_size(missing)} on {node} did not come back within `timeouts.memory` of the stop; "
        f"{holders(facts) or 'no process holds it, so the GPU driver does'}\n  next: reboot the node, if it stays so"
    )


async def unload(run: Run, client: NodeClient, neighbours: Sequence[Launch]) -> None:
    """A model sizes itself once, from what is free, and would pay for a neighbour's loaded models twice."""
    for launch in neighbours:
        rank = launch.places[0].id
        if (before := held_by(await client.ask(Gather()), [rank])) <= SLACK:
            continue
        if run.options.drain:
            await drain(run, launch, "are left to run")
        await client.ask(Unload(rank))
        async for _ in looks(UNLOAD_PATIENCE):
            if (held := held_by(await client.ask(Gather()), [rank])) <= SLACK:
                break
        message = f"asked to unload its models: it held {show_size(before)}, and now holds {show_size(held)}"
        run.say(
            "unloaded" if held <= SLACK else "warning", message, workload=launch.group, node=client.node.name
        )

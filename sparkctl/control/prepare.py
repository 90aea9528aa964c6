"""Step three: see the memory come back, arm the guard, drop the page cache, and read the nodes afresh."""

import time
from collections.abc import Collection

from sparkctl.checks import run_checks
from sparkctl.checks.survey import Survey
from sparkctl.control.facts import gather
from sparkctl.control.pace import looks
from sparkctl.control.run import Run, together
from sparkctl.errors import SparkctlError
from sparkctl.plan.needs import needs_of
from sparkctl.plan.release import Group
from sparkctl.policy.memory import SLACK, driver_pools_memory, holders, still_out
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import Launch
from sparkctl.units import show_size, show_time
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import ArmGuard, CacheDrop, DropCaches, Gather, Watch

DROP_DEADLINE = 200.0
# What can have changed since step one, or by the stop.
CHECKED_AGAIN = ("ssh", "controller", "roce", "memory", "port", "binary", "image", "model")
POOLED_PATIENCE = 15.0


async def prepare(run: Run, group: Group) -> dict[str, Facts]:
    world = run.world
    await together(_prepare_node(run, group, rank, node) for rank, node in group.places)
    # A copy that starts alone may still name its fellows in a placeholder.
    fellows = [
        node for node in group.workload.node_names if node in world.fleet and world.fleet[node].connected
    ]
    answers = await gather(world, [*group.nodes, *fellows], pinned=[group])
    nodes = [world.fleet[node].node for node in group.nodes]
    survey = Survey(world.store.cluster_id, nodes, answers.replies, answers.failures, [group], pinned=True)
    failures = [
        finding
        for finding in run_checks(survey, run.options.skip)
        if finding.level == "fail" and finding.check in CHECKED_AGAIN
    ]
    if failures:
        raise SparkctlError("\n  ".join(map(str, failures)))
    return answers.replies


async def _prepare_node(run: Run, group: Group, rank: int, node: str) -> None:
    placed, client = group.workload, run.world.fleet[node]
    run.stage(placed.name, rank, node, "prepare")
    try:
        await _see_memory_back(run, group, client)
        model = needs_of(placed, rank, await client.login()).model
        if not await client.ask(ArmGuard(), 30.0):
            raise SparkctlError(f"the memory guard did not start on {node}")
        drop = await client.ask(DropCaches((model,) if model else ()), DROP_DEADLINE)
    except (Unreachable, AgentError) as error:
        raise SparkctlError(f"cannot prepare {node}: {error}") from error
    run.say("cache", drop.describe(), node=node, workload=group.name)


async def _see_memory_back(run: Run, group: Group, client: NodeClient) -> None:
    node, limit = client.node.name, group.workload.settings.timeouts.memory
    owing = _owing(run, node, limit)
    if not owing:
        return
    due = max((launch.memory_due[node] for launch in owing), key=lambda baseline: baseline.available)
    drop: CacheDrop | None = None
    async for waited in looks(limit):
        memory = (await client.ask(Watch())).memory
        if memory is None or memory.available >= due.available - SLACK:
            break
        facts = await client.ask(Gather())
        if not (missing := still_out(due, facts)):
            break
        if drop is None:
            run.say(
                "memory", f"waiting for {show_size(missing)} to come back", node=node, workload=group.name
            )
            drop = await client.ask(DropCaches(), DROP_DEADLINE)
        elif not drop.as_root and driver_pools_memory(facts) and waited >= min(limit, POOLED_PATIENCE):
            message = f"driver {facts.driver} may keep {show_size(missing)} pooled; only root can free that"
            run.say("warning", message, node=node, workload=group.name)
            break
    else:
        _settle(run, node, [launch.id for launch in owing])
        raise SparkctlError(
            f"{show_size(missing)} on {node} did not come back within {show_time(limit)} of the stop"
            f" ({holders(facts) or 'no process holds it'})\n  next: reboot the node, if it stays so"
        )
    _settle(run, node, [launch.id for launch in owing])


def _owing(run: Run, node: str, within: float) -> list[Launch]:
    since = time.time() - within
    launches = run.world.store.launches()
    return [launch for launch in launches if node in launch.memory_due and (launch.ended or 0) > since]


def _settle(run: Run, node: str, ids: Collection[int]) -> None:
    # Read again, because the other nodes settle their own share of the same records meanwhile.
    for launch in run.world.store.launches():
        if launch.id in ids and node in launch.memory_due:
            del launch.memory_due[node]
            run.world.store.save(launch)

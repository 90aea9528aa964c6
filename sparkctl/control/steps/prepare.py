"""Step three: wait for memory, arm the guard, drop the page cache, and read the nodes afresh."""

import contextlib
from collections.abc import Collection, Iterator, Mapping

from sparkctl.checks import CHECKS, run_checks
from sparkctl.checks.input import CheckInput, Finding
from sparkctl.cluster import secrets
from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import FactsQuery, gather
from sparkctl.cluster.node_settings import guard_settings
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps import memory_release
from sparkctl.control.steps.tune import tune
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.needs import needs_of
from sparkctl.plan.release import Group
from sparkctl.policy.switch import to_unload, unwanted
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import Launch
from sparkctl.tasks import in_background, together
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import ArmGuard, DropCaches

# What can have changed since step one, or by the stop.
CHECKED_AGAIN = {
    "ssh",
    "controller",
    "roce",
    "memory",
    "exclusive",
    "port",
    "binary",
    "image",
    "model",
    "secrets",
}
GUARD_DEADLINE = 30.0
OF_THE_GPU = {"gpu", "gpu-clock", "driver", "driver-match"}


async def prepare(run: RunningOperation, group: Group) -> dict[str, Facts]:
    await together(_make_room(run, group, rank, node) for rank, node in group.places)
    skip = {*run.options.skip, *CHECKS.keys() - CHECKED_AGAIN}
    # Only the ranks have to wait for the guards, which are the slowest to start.
    async with in_background(together(_arm_guard(run, node) for node in group.nodes)) as arming:
        await together(_drop_caches(run, group, rank, node) for rank, node in group.places)
        facts, failures = await read_and_check(run.context, group, skip)
        await arming
    if failures:
        lost = any(finding.check == "ssh" for finding in failures)
        raise (Unreachable if lost else SparkctlError)("\n  ".join(map(str, failures)))
    return facts


async def read_and_check(
    context: Context,
    group: Group,
    skip: Collection[str],
    *,
    unloading: bool = False,
    without: Collection[Group] = (),
) -> tuple[dict[str, Facts], list[Finding]]:
    """Return the facts and failed checks of one group. `unloading` says that its neighbours have yet to unload.

    The neighbours in `without` are counted as stopped.
    """
    neighbours, nodes = _serving_beside(context, group), set(group.nodes)
    beside = [(other, launch) for other, launch in neighbours if other not in without]
    services = [other for other in context.goals.wanted.services if nodes & set(other.nodes)]
    # A copy that starts alone may still name its fellows in a placeholder.
    fellows = [node for node in group.workload.node_names if context.nodes.is_reachable(node)]
    query = FactsQuery(pinned=[group], services=services, query_gpu=not OF_THE_GPU.issubset(skip))
    answers = await gather(context, [*group.nodes, *fellows], query)
    inputs = CheckInput(
        cluster_id=context.store.cluster_id,
        nodes=[context.nodes[node].node for node in group.nodes],
        facts=answers.replies,
        unreachable=answers.failures,
        groups=[group, *(other for other, _ in beside)],
        running=frozenset(other.name for other, _ in beside),
        unloading=frozenset(launch.places[0].id for _, launch in to_unload([group], beside) if unloading),
        leaving=frozenset(
            place.id for other, launch in neighbours if other in without for place in launch.places
        ),
        services=services,
        pinned=True,
        unreadable_secrets=secrets.unreadable([group.workload]),
    )
    findings = [*run_checks(inputs, skip), *_in_the_way(context, group, answers.replies)]
    return answers.replies, [one for one in findings if one.level == "fail" and one.node in nodes]


def _in_the_way(context: Context, group: Group, facts: Mapping[str, Facts]) -> Iterator[Finding]:
    """Look for a rank that must not run beside this group, as after an interrupted switch. It cannot be skipped."""
    wanted, launches = context.goals.wanted, context.store.live_launches()
    for node, own in facts.items():
        for rank in unwanted(wanted.groups, wanted.jobs, launches, own.ranks):
            message = f"{rank.id} still runs there, and must be gone before {group.name} starts"
            yield Finding("exclusive", node, "fail", message, "`sparkctl up` stops it")


def _serving_beside(context: Context, group: Group) -> list[tuple[Group, Launch]]:
    serving = context.store.serving_by_group()
    others = (one for one in context.goals.wanted_groups() if one.name in serving and one.name != group.name)
    return [(other, serving[other.name]) for other in others if set(other.nodes) & set(group.nodes)]


@contextlib.contextmanager
def _preparing(node: str) -> Iterator[None]:
    try:
        yield
    except (Unreachable, AgentError) as error:
        raise type(error)(f"cannot prepare {node}: {error}") from error


async def _make_room(run: RunningOperation, group: Group, rank: int, node: str) -> None:
    client = run.context.nodes[node]
    run.stage(group.workload.name, rank, node, "prepare")
    to_empty = to_unload([group], _serving_beside(run.context, group))
    with _preparing(node):
        await memory_release.wait_for_release(run, group, client)
        await memory_release.unload(run, client, [one for other, one in to_empty if node in other.nodes])
        await tune(run.context, run, client)


async def _arm_guard(run: RunningOperation, node: str) -> None:
    client = run.context.nodes[node]
    with _preparing(node):
        if not await client.ask(ArmGuard(guard_settings(run.context, client)), GUARD_DEADLINE):
            raise SparkctlError(f"the memory guard did not start on {node}")


async def _drop_caches(run: RunningOperation, group: Group, rank: int, node: str) -> None:
    client = run.context.nodes[node]
    with _preparing(node):
        model = needs_of(group.workload, rank, await client.login(), pinned=True).model
        drop = await client.ask(DropCaches((model,) if model else ()), memory_release.DROP_DEADLINE)
    tell = run.report_routine if drop.as_root else run.record
    tell(EventKind.CACHE, drop.describe(), node=node, workload=group.name)

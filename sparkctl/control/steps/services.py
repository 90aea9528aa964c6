"""Stops the owner's services that have consent to be displaced, and starts them again afterwards."""

import dataclasses
from collections.abc import Collection, Iterable

from sparkctl.cluster.context import Context
from sparkctl.control.running_operation import RunningOperation
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group
from sparkctl.policy.memory import expected_back
from sparkctl.policy.switch import displaced_services
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import Displaced, Launch, LaunchPhase, OperationKind, OperationPhase
from sparkctl.store.wanted import Wanted
from sparkctl.tasks import together
from sparkctl.wire.requests import ControlService, Gather

# Beyond the grace: systemd's own time-outs are 90 s.
DEADLINE = 120.0


async def displace(run: RunningOperation, previous: Wanted, arriving: Collection[str]) -> None:
    """Stop the services that are in the way on the `arriving` nodes, and those that the operation leaves behind."""
    wanted, names = run.context.goals.wanted, run.options.only or ()
    groups = (
        group
        for group in displaced_services(previous, wanted)
        if group.nodes[0] in arriving
        or (group.workload.name in names and run.context.nodes.is_reachable(group.nodes[0]))
    )
    stopping = (group for group in groups if group.workload.settings.control and not _is_spared(run, group))
    await together(_stop(run, group) for group in stopping)


def _is_spared(run: RunningOperation, group: Group) -> bool:
    """Return True for a service that the owner declared after this `base`, which is no reason to stop it."""
    goes_back = run.kind is OperationKind.ROLLBACK or run.stored.phase is OperationPhase.REVERTING
    is_in_the_way = group.nodes[0] in run.context.goals.wanted.exclusive_nodes
    return goes_back and group.workload.in_base and not is_in_the_way


async def _stop(run: RunningOperation, group: Group) -> None:
    store, entry = run.context.store, _entry(group)
    if group.workload.name in run.context.goals.wanted.declared:
        entry = dataclasses.replace(entry, workload=group.workload.name)
    try:
        facts = await run.context.nodes[entry.node].ask(Gather(services=(entry.service,)), DEADLINE)
        if not facts.services[entry.service.key].running:
            return
        # It is stored first, so that a daemon that ends here still starts the service again.
        store.put("displaced", tuple(dict.fromkeys([*store.displaced, entry])))
        run.changed_something = True
        grace = group.workload.settings.timeouts.stop
        await run.context.nodes[entry.node].ask(ControlService(entry.service, False, grace), grace + DEADLINE)
    except (Unreachable, AgentError) as error:
        raise type(error)(f"cannot stop {entry.service.name} on {entry.node}: {error}") from error
    if due := expected_back(facts, entry.service.key):
        record = Launch(group.name, group.workload.name, "", None, run.operation, phase=LaunchPhase.OVER)
        record.memory_due[entry.node] = due
        record.memory_deadline = run.context.now() + group.workload.settings.timeouts.memory
        store.save(record)
    message = f"stopped {entry.service.name}, to be started again afterwards"
    run.record(EventKind.DISPLACED, message, workload=group.name)


def pending_starts(context: Context) -> list[Displaced]:
    """List the stopped services that are wanted again, and those stopped for room that no layer declares now."""
    if not (displaced := context.store.displaced):
        return []
    wanted = context.goals.wanted
    names = {_entry(group): group.workload.name for group in wanted.services}
    declared = {_entry(group) for one in wanted.declared.values() if one.service for group in one.groups}
    return [
        dataclasses.replace(entry, workload=names.get(entry, entry.workload))
        for entry in displaced
        if entry.node in context.nodes and entry.node not in wanted.exclusive_nodes
        if entry in names or (entry.workload and entry not in declared)
    ]


async def restore(run: RunningOperation, entries: Iterable[Displaced]) -> list[str]:
    """Start displaced services, and return what could not be started. Supervision tries those again."""

    async def one(entry: Displaced) -> str | None:
        store = run.context.store
        try:
            await run.context.nodes[entry.node].ask(ControlService(entry.service, True, 0.0), DEADLINE)
        except SparkctlError as error:
            return f"cannot start {entry.service.name} on {entry.node} again: {error}"
        store.put("displaced", tuple(other for other in store.displaced if other != entry))
        run.changed_something = True
        run.record(EventKind.RESTORED, f"started {entry.service.name} again", workload=entry.workload)
        return None

    return list(filter(None, await together(map(one, entries))))


def _entry(group: Group) -> Displaced:
    assert group.workload.service is not None
    return Displaced(group.nodes[0], group.workload.service)

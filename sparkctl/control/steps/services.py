"""Stops the owner's services that have consent to be displaced, and starts them again afterwards."""

from sparkctl.cluster.context import Context
from sparkctl.control.running_operation import RunningOperation
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group
from sparkctl.policy.memory import expected_back
from sparkctl.policy.switch import displaced_services
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.records import DesiredState, Displaced, Launch, LaunchPhase
from sparkctl.tasks import together
from sparkctl.wire.requests import ControlService, Gather

# Beyond the grace: systemd's own time-outs are 90 s.
DEADLINE = 120.0


async def displace(run: RunningOperation, goal: DesiredState, previous: DesiredState | None) -> None:
    release = run.context.store.release(goal.release)
    groups = displaced_services(release, goal.down, run.context.goals.services(previous))
    await together(_stop(run, group) for group in groups if group.workload.settings.control)


async def _stop(run: RunningOperation, group: Group) -> None:
    store, entry = run.context.store, _entry(group)
    try:
        facts = await run.context.nodes[entry.node].ask(Gather(services=(entry.service,)), DEADLINE)
        if not facts.services[entry.service.key].running:
            return
        # It is stored first, so that a daemon that ends here still starts the service again.
        store.put("displaced", tuple(dict.fromkeys([*store.displaced, entry])))
        run.changed_something = True
        await _control(run, group, running=False)
    except (Unreachable, AgentError) as error:
        raise type(error)(f"cannot stop {entry.service.name} on {entry.node}: {error}") from error
    if due := expected_back(facts, entry.service.key):
        record = Launch(group.name, group.workload.name, "", None, run.operation, phase=LaunchPhase.OVER)
        record.memory_due[entry.node] = due
        record.memory_deadline = run.context.now() + group.workload.settings.timeouts.memory
        store.save(record)
    message = f"stopped {entry.service.name}, to be started again afterwards"
    run.record(EventKind.DISPLACED, message, workload=group.name)


def pending_starts(context: Context, goal: DesiredState | None) -> list[Group]:
    displaced = context.store.displaced
    return [group for group in context.goals.services(goal) if _entry(group) in displaced]


async def restore(run: RunningOperation, goal: DesiredState) -> list[str]:
    """Start the displaced services, and return what could not be started. Supervision tries those again."""

    async def one(group: Group) -> str | None:
        store, entry = run.context.store, _entry(group)
        try:
            await _control(run, group, running=True)
        except SparkctlError as error:
            return f"cannot start {entry.service.name} on {entry.node} again: {error}"
        store.put("displaced", tuple(other for other in store.displaced if other != entry))
        run.changed_something = True
        run.record(EventKind.RESTORED, f"started {entry.service.name} again", workload=group.name)
        return None

    return list(filter(None, await together(map(one, pending_starts(run.context, goal)))))


async def _control(run: RunningOperation, group: Group, *, running: bool) -> None:
    entry, grace = _entry(group), group.workload.settings.timeouts.stop
    await run.context.nodes[entry.node].ask(ControlService(entry.service, running, grace), grace + DEADLINE)


def _entry(group: Group) -> Displaced:
    assert group.workload.service is not None
    return Displaced(group.nodes[0], group.workload.service)

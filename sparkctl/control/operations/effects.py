"""The dry runs of what launches nothing new: `down`, `cancel` and `pause`. They ask no node."""

from collections.abc import Iterable

from sparkctl.api.checks import DryRun, PlannedStop
from sparkctl.api.requests import Down
from sparkctl.cluster.context import Context
from sparkctl.control.operations import stopping
from sparkctl.policy.health import fault_of
from sparkctl.store.records import Launch, LaunchPhase, Operation, OperationKind, OperationPhase


def of_down(context: Context, request: Down) -> DryRun:
    proposal = stopping.down(context, request)
    stop = {
        one.group: "you asked for it"
        for one in context.store.live_launches()
        if one.workload in proposal.named
    }
    before = {group.name for group in context.goals.wanted.groups}
    start = [group.name for group in proposal.wanted(context).groups if group.name not in before]
    return _dry_run(context, stop, start, proposal.notes)


def of_pause(context: Context, paused: bool) -> DryRun:
    if paused:
        note = "until supervision is resumed, nothing is recovered and no lease ends; the memory guard still acts"
    else:
        note = "supervision relaunches what is down, and ends any lease whose time is up"
    serving = {one.group for one in _unharmed(context)}
    down = (one.name for one in context.goals.wanted.groups if one.name not in serving)
    return _dry_run(
        context, {}, (one for one in down if not (paused or context.store.budget(one).halted)), [note]
    )


def of_cancel(context: Context, operation: Operation) -> DryRun:
    """Say what a cancel would do now. The operation goes on meanwhile, so there may soon be more to undo."""
    if operation.kind.only_measures:
        return _dry_run(context, {}, (), ["the measurement ends, and the model goes on serving"])
    if operation.phase is OperationPhase.FETCHING:
        return _dry_run(
            context, {}, (), ["the fetching ends, and what has arrived is kept for the next sync"]
        )
    if operation.phase in (OperationPhase.QUEUED, OperationPhase.CHECKING):
        return _dry_run(context, {}, (), ["it has changed nothing yet"])
    live = context.store.live_launches()
    if operation.phase is OperationPhase.REVERTING or not operation.has_way_back:
        own = (one for one in live if one.operation == operation.id and one.phase is not LaunchPhase.SERVING)
        stop = {one.group: "it has not finished starting" for one in own}
        return _dry_run(context, stop, (), ["there is no way back, so what is not serving yet stays down"])
    wanted = {(group.name, group.identity) for group in context.goals.wanted_after(operation.before).groups}
    serving = {(one.group, one.identity) for one in context.store.serving()}
    stop = {
        one.group: "this operation started it"
        for one in live
        if one.operation == operation.id and (one.group, one.identity) not in wanted
    }
    if operation.kind is OperationKind.RUN:
        stop[f"job {operation.id}"] = "its running items are cut short, and the rest are not started"
    return _dry_run(context, stop, sorted(name for name, _ in wanted - serving), ())


def _unharmed(context: Context) -> list[Launch]:
    """While supervision is paused, a launch whose rank has died is still stored as serving."""
    seen = context.nodes.ranks_seen(context.nodes.states)
    return [
        one for one in context.store.serving() if not fault_of(one, seen, context.activity.why_hung(one.id))
    ]


def _dry_run(context: Context, stop: dict[str, str], start: Iterable[str], notes: Iterable[str]) -> DryRun:
    return DryRun(
        profile=None,
        ok=True,
        findings=(),
        release=None,
        keep=tuple(one.group for one in _unharmed(context) if one.group not in stop),
        stop=tuple(PlannedStop(name, reason) for name, reason in stop.items()),
        start=tuple(start),
        ranks=(),
        notes=tuple(notes),
    )

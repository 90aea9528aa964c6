"""Stores a plan: in one transaction, the operation and the layers that it changes."""

import dataclasses

from sparkctl.control.operations.runner import mark_left_release_bad
from sparkctl.control.proposal import Proposal
from sparkctl.control.running_operation import RunningOperation
from sparkctl.event_kinds import EventKind
from sparkctl.policy.layers import previous_of
from sparkctl.store.records import PROFILE, Layer, OperationKind, OperationPhase
from sparkctl.store.wanted import changed_groups


def accept(run: RunningOperation, proposal: Proposal) -> None:
    context, store, scope = run.context, run.context.store, set(run.stored.claim.workloads)
    operation = dataclasses.replace(
        run.stored,
        phase=OperationPhase.APPLYING,
        accepted=True,
        request=None,
        job=proposal.job,
        headline=proposal.headline or proposal.action,
        own=proposal.own,
        options=dataclasses.replace(run.options, only=tuple(sorted(scope)), replace=proposal.replace),
        layers={key: _with_previous(run, key, layer) for key, layer in proposal.layers.items()},
        before={key: _way_back(run, proposal, key) for key in proposal.layers},
    )
    operation.can_revert = run.options.revert and _has_a_way_back(run, proposal)
    with store.transaction():
        store.save(operation)
        context.goals.want(operation.layers, proposal.named & scope)
        store.items(operation.id).begin(proposal.items)
        if not operation.automatic:
            store.forget_guard_actions(
                operation.claim.nodes if run.kind is not OperationKind.UP else context.nodes
            )
    run.stored, run.busy_workloads = operation, scope
    context.events.record(EventKind.OPERATION, operation.headline)
    context.history.note_switch(store.clock.wall(), operation.headline)
    # It has spent its budget, which stays true if the owner interrupts the rollback.
    if operation.automatic and run.kind is OperationKind.ROLLBACK:
        mark_left_release_bad(run)


def _with_previous(run: RunningOperation, key: str, layer: Layer | None) -> Layer | None:
    old = run.context.store.layers.get(key)
    if layer is None or old is None:
        return layer
    previous = previous_of(layer, old, old_is_trial=run.context.store.release(old.release).trial)
    return dataclasses.replace(layer, previous=previous)


def _way_back(run: RunningOperation, proposal: Proposal, key: str) -> Layer | None:
    old, new = run.context.store.layers.get(key), proposal.layers[key]
    if old is None or new is None or new.release == old.release:
        return old
    layer = run.context.goals.what_serves(key)
    # A lease that has run out must not come back, and run out again.
    return dataclasses.replace(layer, lease=None) if run.kind is OperationKind.RETURN else layer


def _has_a_way_back(run: RunningOperation, proposal: Proposal) -> bool:
    """Return True if undoing would bring back something that served. Otherwise a failed profile stays wanted."""
    goals, store = run.context.goals, run.context.store
    if proposal.own != (PROFILE,):
        return True
    before = goals.wanted
    left = changed_groups(before, proposal.wanted(run.context))
    served = [*before.groups_of(PROFILE), *(one for one in (*before.groups, *before.services) if one in left)]
    return any(not store.budget(group.name).halted for group in served)

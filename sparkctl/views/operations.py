"""Describes the stored operations."""

from sparkctl.api import operations as api
from sparkctl.cluster.context import Context
from sparkctl.store.records import Operation, OperationPhase

RUNNING = (OperationPhase.FETCHING, OperationPhase.APPLYING, OperationPhase.RUNNING_JOB)


def describe(operation: Operation) -> api.Operation:
    return api.Operation(
        id=operation.id,
        kind=operation.kind,
        origin=operation.origin,
        headline=operation.headline or operation.kind,
        state=api.OperationState("running" if operation.phase in RUNNING else operation.phase),
        nodes=operation.claim.nodes,
        began=operation.began,
        ended=operation.ended,
        outcome=operation.outcome,
        exit=operation.exit,
        error=operation.error,
    )


def find(context: Context, number: int) -> Operation | None:
    running = (one.stored for one in context.activity.operations if one.stored.id == number)
    return next(running, None) or context.store.operations.get(number)


def list_operations(context: Context, limit: int) -> api.Operations:
    """List the newest operations, and every unfinished one however old it is."""
    found = {one.id: one for one in context.store.operations.newest(limit)}
    found |= {one.stored.id: one.stored for one in context.activity.unfinished}
    return api.Operations(tuple(describe(found[number]) for number in sorted(found, reverse=True)))

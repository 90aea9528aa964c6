"""Describes the stored operations."""

from sparkctl.cluster.context import Context
from sparkctl.documents import Document
from sparkctl.errors import ConfigError
from sparkctl.store.records import Operation, OperationPhase

STATES = {OperationPhase.APPLYING: "running", OperationPhase.RUNNING_JOB: "running"}


def describe(operation: Operation) -> Document:
    return {
        "id": operation.id,
        "kind": operation.kind,
        "origin": operation.origin,
        "headline": operation.headline or operation.kind,
        "state": STATES.get(operation.phase, operation.phase),
        "nodes": list(operation.claim.nodes),
        "began": operation.began,
        "ended": operation.ended,
        "outcome": operation.outcome,
        "exit": operation.exit,
        "error": operation.error,
    }


def find(context: Context, number: int) -> Operation:
    running = (one.stored for one in context.activity.operations if one.stored.id == number)
    if (operation := next(running, None) or context.store.operations.get(number)) is None:
        raise ConfigError(f"there is no operation {number}; `sparkctl operations` lists them")
    return operation


def list_operations(context: Context, limit: int) -> Document:
    """List the newest operations, and every unfinished one however old it is."""
    found = {one.id: one for one in context.store.operations.newest(limit)}
    found |= {one.stored.id: one.stored for one in context.activity.unfinished}
    return {"operations": [describe(found[number]) for number in sorted(found, reverse=True)]}

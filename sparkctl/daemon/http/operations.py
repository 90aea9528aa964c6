"""The handlers that start, follow and cancel the operations which change what runs."""

from sparkctl.api import operations as api
from sparkctl.api.checks import DryRun
from sparkctl.api.daemon import Paused
from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.api.requests import REQUESTS, Change, Compare, Down, Sync
from sparkctl.api.scores import ComparisonPlan
from sparkctl.control.operations import effects, following, preview, rows
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler, Stream
from sparkctl.documents import Document
from sparkctl.store.records import Operation
from sparkctl.views import operations


async def submit(daemon: Daemon, request: Change | Sync) -> api.Operation:
    return operations.describe(daemon.operations.submit(request).stored)


async def dry_run(daemon: Daemon, request: Change) -> Document:
    return await preview.dry_run(daemon.context, request)


async def dry_run_compare(daemon: Daemon, request: Compare) -> ComparisonPlan:
    return await rows.dry_run(daemon.context, request)


async def dry_run_down(daemon: Daemon, request: Down) -> DryRun:
    return effects.of_down(daemon.context, request)


async def dry_run_cancel(daemon: Daemon, query: api.OperationQuery) -> DryRun:
    return effects.of_cancel(daemon.context, following.to_cancel(daemon.operations, query.id).stored)


async def dry_run_pause(daemon: Daemon, request: Paused) -> DryRun:
    return effects.of_pause(daemon.context, request.paused)


async def list_all(daemon: Daemon, query: api.OperationsQuery) -> api.Operations:
    return operations.list_operations(daemon.context, query.limit)


async def show(daemon: Daemon, query: api.OperationQuery) -> api.OperationDetails:
    stored = _find(daemon, query.id)
    return api.OperationDetails(**vars(operations.describe(stored)), result=stored.result)


def progress(daemon: Daemon, query: api.ProgressQuery) -> Stream:
    return following.follow(daemon.operations, _find(daemon, query.id).id, query.after)


def wait(daemon: Daemon, query: api.WaitQuery) -> Stream:
    return following.wait(daemon.operations, query.id and _find(daemon, query.id).id, query.timeout)


async def cancel(daemon: Daemon, query: api.OperationQuery | None = None) -> api.Cancelling:
    run = following.to_cancel(daemon.operations, query.id if query else None)
    daemon.operations.cancel(run)
    return api.Cancelling(run.operation, run.last_number)


def _find(daemon: Daemon, number: int) -> Operation:
    if (found := operations.find(daemon.context, number)) is None:
        remedy = "`sparkctl operations` lists them"
        raise ApiError(ErrorCode.NOT_FOUND, f"there is no operation {number}; {remedy}", remedy)
    return found


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(REQUESTS, submit),
    "sync": submit,
    "dry_run_up": dry_run,
    "dry_run_rollback": dry_run,
    "dry_run_restart": dry_run,
    "dry_run_back": dry_run,
    "dry_run_down": dry_run_down,
    "dry_run_cancel": dry_run_cancel,
    "dry_run_pause": dry_run_pause,
    "dry_run_compare": dry_run_compare,
    "operations": list_all,
    "operation": show,
    "progress": progress,
    "wait": wait,
    "cancel": cancel,
    "cancel_running": cancel,
}

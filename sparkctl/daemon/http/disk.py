"""The handlers of `disk` and `disk prune`."""

from sparkctl.api.disk import DiskQuery, DiskUsage, PruneRequest, Pruning
from sparkctl.api.operations import Operation
from sparkctl.control.operations import pruning
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler
from sparkctl.views import disk, operations


async def usage(daemon: Daemon, query: DiskQuery) -> DiskUsage:
    await daemon.context.config.settle_names()
    return await disk.usage(daemon.context, query)


async def dry_run(daemon: Daemon, request: PruneRequest) -> Pruning:
    await daemon.context.config.settle_names()
    return await disk.prune_plan(daemon.context, request)


async def prune(daemon: Daemon, request: PruneRequest) -> Operation:
    await daemon.context.config.settle_names()
    return operations.describe(pruning.start(daemon.operations, request).stored)


HANDLERS: dict[str, Handler] = {"disk": usage, "dry_run_prune": dry_run, "prune": prune}

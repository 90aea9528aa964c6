"""Builds the list of what takes room on the nodes, and the plan of a prune."""

from sparkctl.api.disk import DiskQuery, DiskUsage, PruneRequest, Pruning
from sparkctl.cluster.context import Context
from sparkctl.cluster.disk import chosen_nodes, plan_prune, survey
from sparkctl.policy.disk import choose, items_of


async def usage(context: Context, query: DiskQuery) -> DiskUsage:
    found, now = await survey(context, chosen_nodes(context, query.node)), context.store.clock.wall()
    items = tuple(item for node, own in found.inventories.items() for item in items_of(node, own, now))
    prunable = sum(item.bytes for item in choose(found.inventories, PruneRequest(), now).going)
    return DiskUsage(items, found.disks, prunable, found.problems, tuple(found.failures))


async def prune_plan(context: Context, request: PruneRequest) -> Pruning:
    return plan_prune(context, await survey(context, chosen_nodes(context, request.node)), request)

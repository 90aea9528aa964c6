"""`disk prune`, which is an operation so that no launch begins on its nodes while it looks and removes."""

import dataclasses

from sparkctl.api.disk import DiskItem, PruneRequest, Pruning, Spared
from sparkctl.cluster.disk import Survey, chosen_nodes, disks_of, plan_prune, survey
from sparkctl.control.operations.claims import Busy
from sparkctl.control.operations.scheduler import Scheduler
from sparkctl.control.running_operation import RunningOperation
from sparkctl.errors import Exit
from sparkctl.event_kinds import EventKind
from sparkctl.policy.disk import OLD, freed_by, item_id
from sparkctl.remote.node import NodeClient
from sparkctl.store.records import Claim, Operation, OperationKind, OperationPhase, Outcome
from sparkctl.units import show_amount
from sparkctl.wire.codec import encode
from sparkctl.wire.disk import LOG, Removal, Remove
from sparkctl.wording import counted, listed

DEADLINE = 1800.0


def start(scheduler: Scheduler, request: PruneRequest) -> RunningOperation:
    nodes = chosen_nodes(scheduler.context, request.node)
    for other in scheduler.running:
        # One that waits or fetches has claimed nothing yet, and with `--set` it may need any model.
        is_queued = other.stored.phase is OperationPhase.QUEUED
        if is_queued or not (other.stored.claim.nodes or other.stored.phase is OperationPhase.DONE):
            state = "queued" if is_queued else "running"
            raise Busy(f"cannot prune while `{other.kind}` is {state}; wait for it with `sparkctl wait`")
    stored = Operation(OperationKind.PRUNE, headline="disk prune", claim=Claim(tuple(nodes), only_stops=True))
    return scheduler.submit_own_work(stored, lambda run: _prune(run, nodes, request))


async def _prune(run: RunningOperation, nodes: list[str], request: PruneRequest) -> None:
    run.publish({"accepted": run.operation})
    found = await survey(run.context, nodes)
    plan = plan_prune(run.context, found, request)
    if run.stored.cancel_requested:
        return run.end(Exit.REFUSED, "it was cancelled, and nothing was removed", Outcome.CANCELLED)
    result = await _remove(run, found, plan, request)
    run.stored.result = encode(result)
    planned = {item.id for item in plan.items} if request.only is None else set(request.only)
    left = len(planned - {item.id for item in result.items})
    errors = [f"{left} of the {len(planned)} items that were to go were not seen gone"] if left else []
    errors += [f"{', '.join(result.unreachable)} did not answer"] if result.unreachable else []
    return run.end(Exit.FAILED if errors else Exit.OK, ", and ".join(errors) or None)


async def _remove(run: RunningOperation, found: Survey, plan: Pruning, request: PruneRequest) -> Pruning:
    async def on_node(client: NodeClient) -> Removal:
        node = client.node.name
        own = [item for item in plan.items if item.node == node]
        uses = tuple(
            dataclasses.replace(use, holds=False) if request.old_releases and use.by.startswith(OLD) else use
            for use in found.uses[node]
        )
        # This is stored first, so that `events` has the names even if the daemon dies.
        run.record(EventKind.PRUNING, f"removing {listed(map(_label, own))}", node=node)
        ids = tuple(item.id.removeprefix(item_id(node, "")) for item in own)
        return await client.ask(Remove(uses, ids), DEADLINE)

    answers = await run.context.nodes.each((item.node for item in plan.items), on_node)
    left = {
        item_id(node, id): why for node, reply in answers.replies.items() for id, why in reply.left.items()
    }
    for item in (item for item in plan.items if item.node in answers.failures):
        left[item.id] = f"{answers.failures[item.node]}; `sparkctl disk` shows whether it is still there"
    shares = {node: inventory.shares for node, inventory in found.inventories.items()}
    gone = freed_by((item for item in plan.items if item.id not in left), shares)
    for node in dict.fromkeys(item.node for item in gone):
        run.record(EventKind.PRUNED, _summary([item for item in gone if item.node == node]), node=node)
    spared = (*plan.spared, *(Spared(item, left[item.id]) for item in plan.items if item.id in left))
    after = {
        node: inventory.disks for node, inventory in found.inventories.items() if node not in answers.failures
    }
    after |= {node: reply.disks for node, reply in answers.replies.items()}
    disks = tuple(disk for node, own in after.items() for disk in disks_of(node, own))
    return dataclasses.replace(
        plan, items=gone, bytes=sum(one.bytes for one in gone), spared=spared, disks=disks
    )


def _label(item: DiskItem) -> str:
    return f"the logs of {item.name}" if item.kind == LOG else item.name


def _summary(gone: list[DiskItem]) -> str:
    count = counted(len(gone), "item")
    return f"removed {count}, which freed {show_amount(sum(item.bytes for item in gone))}"

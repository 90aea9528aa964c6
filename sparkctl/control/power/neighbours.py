"""Asks a node how it is, and asks the other nodes whether they see it."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterable

from sparkctl.address import is_loopback
from sparkctl.cluster.context import Context
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.power import PowerRecords
from sparkctl.wire.power import Condition, LookAtPeer, ReadCondition, Sight, Whereabouts

SSH_PORT = 22


async def read_condition(context: Context, node: str) -> Condition | None:
    """Ask a node, and store its answer. The node watcher does the logging in, at a pace that spares sshd."""
    if (state := context.nodes.states.get(node)) is None:
        return None
    with contextlib.suppress(TimeoutError, Unreachable, AgentError):
        async with asyncio.timeout(context.config.current.power.rules.patience):
            condition = await context.nodes[node].ask(ReadCondition())
        PowerRecords(context.store).change(
            node, condition=condition, is_anothers=context.nodes.has_other_controller(state)
        )
        return condition
    return None


def whereabouts(context: Context, node: str) -> Whereabouts:
    condition = PowerRecords(context.store).of(node).condition or Condition(None)
    # With `ssh: local` no login shows the port, so it is taken to be that of the other nodes.
    ports = (client.route[-1].target.port for client in context.nodes.values() if client.route)
    servers = (
        launch.endpoint
        for launch in context.store.serving()
        if launch.nodes[0] == node and launch.probe and not is_loopback(launch.probe.address)
    )
    port = condition.ssh_port or next(ports, SSH_PORT)
    return Whereabouts(condition.fabric, condition.others, port, tuple(filter(None, servers)))


async def sights(context: Context, node: str, where: Whereabouts, peers: Iterable[str]) -> dict[str, Sight]:
    request = LookAtPeer(where, context.config.current.power.rules.patience)
    lookers = [peer for peer in peers if peer != node and peer in context.nodes.states]
    return (
        await context.nodes.each(lookers, lambda client: client.ask(request, 3 * request.patience + 5))
    ).replies


async def check_sight(context: Context, node: str) -> bool:
    """Store who sees a node while it is well, since silence on a way that never worked means nothing."""
    where = dataclasses.replace(whereabouts(context, node), others=(), servers=())
    found, records = await sights(context, node, where, context.nodes), PowerRecords(context.store)
    if not await read_condition(context, node):  # it froze meanwhile
        return False
    seeing = [peer for peer, sight in found.items() if sight is Sight.ANSWERS]
    away = [peer for peer in records.of(node).seen_by if peer not in found and peer in context.nodes]
    records.change(node, seen_by=tuple(sorted([*seeing, *away])))
    return True

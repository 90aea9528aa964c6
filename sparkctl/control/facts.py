"""Gathers facts from all nodes at once, in one round trip each."""

from collections.abc import Iterable, Sequence

from sparkctl.control.world import World
from sparkctl.plan.needs import needs_of
from sparkctl.plan.release import Group
from sparkctl.remote.fleet import Answers
from sparkctl.remote.node import NodeClient
from sparkctl.wire.facts import Facts, Need
from sparkctl.wire.requests import Gather

# Enough to hash a large binary, and to outwait a hung nvidia-smi and a hung Docker.
DEADLINE = 30.0


async def gather(
    world: World, nodes: Iterable[str], *, fresh: Sequence[Group] = (), pinned: Sequence[Group] = ()
) -> Answers[Facts]:
    """With the ports and artifacts of these groups: `fresh` from a profile, `pinned` from a release."""

    async def one(client: NodeClient) -> Facts:
        login = await client.login()
        needs: list[Need] = []
        ports: list[int] = []
        for group, is_pinned in [*((group, False) for group in fresh), *((group, True) for group in pinned)]:
            for rank in (rank for rank, node in group.places if node == client.node.name):
                needs += needs_of(group.workload, rank, login, pinned=is_pinned).all
                ports += group.workload.ports_of(rank)
        return await client.ask(Gather(tuple(dict.fromkeys(needs)), tuple(set(ports))), DEADLINE)

    return await world.fleet.each(nodes, one)

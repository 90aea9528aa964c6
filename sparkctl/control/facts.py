"""Gathers facts from all nodes at once, in one round trip each."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sparkctl.control.world import World
from sparkctl.plan.needs import needs_of
from sparkctl.plan.release import Group
from sparkctl.remote.fleet import Answers
from sparkctl.remote.node import NodeClient
from sparkctl.wire.artifacts import Need
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import Gather
from sparkctl.wire.services import Service

# Enough to hash a large binary, and to outwait a hung nvidia-smi and a hung Docker.
DEADLINE = 30.0


class Asking(NamedTuple):
    """The groups whose ports and artifacts matter: `fresh` from a profile, `pinned` from a release."""

    fresh: Sequence[Group] = ()
    pinned: Sequence[Group] = ()
    services: Sequence[Group] = ()


HOSTS_ALONE = Asking()


def services_on(node: str, groups: Iterable[Group]) -> tuple[Service, ...]:
    return tuple(
        {group.workload.service for group in groups if group.workload.service and node in group.nodes}
    )


async def gather(world: World, nodes: Iterable[str], asking: Asking = HOSTS_ALONE) -> Answers[Facts]:
    async def one(client: NodeClient) -> Facts:
        login, name = await client.login(), client.node.name
        needs: set[Need] = set()
        ports: set[int] = set()
        for groups, is_pinned in ((asking.fresh, False), (asking.pinned, True)):
            for group in (group for group in groups if name in group.nodes):
                rank = group.workload.node_names.index(name)
                needs.update(needs_of(group.workload, rank, login, pinned=is_pinned).all)
                ports.update(group.workload.ports_of(rank))
        return await client.ask(
            Gather(tuple(needs), tuple(ports), services_on(name, asking.services)), DEADLINE
        )

    return await world.fleet.each(nodes, one)

"""Gathers facts from all nodes at once, in one round trip each."""

import asyncio
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from sparkctl.cluster.context import Context
from sparkctl.plan.libraries import library_path
from sparkctl.plan.needs import needs_of
from sparkctl.plan.release import Group
from sparkctl.plan.stores import model_stores
from sparkctl.plan.trials import cache_of, trust_store_of
from sparkctl.remote.fleet import Answers
from sparkctl.remote.node import NodeClient
from sparkctl.tasks import in_background
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.facts import Facts
from sparkctl.wire.request import Reply, Request
from sparkctl.wire.requests import Gather, WatchNode
from sparkctl.wire.services import Service
from sparkctl.wire.system import Inspect

# Enough to hash a large binary, and to outwait a hung nvidia-smi and a hung Docker.
DEADLINE = 30.0
# A frozen node is told from a busy one by a second, trivial question.
SLOW_AFTER = 1.0
HEARTBEAT_TIMEOUT = 4.0


class FactsQuery(NamedTuple):
    """The groups whose ports and artifacts matter: `fresh` from a profile, `pinned` from a release."""

    fresh: Sequence[Group] = ()
    pinned: Sequence[Group] = ()
    services: Sequence[Group] = ()
    inspect: Mapping[str, Inspect] = MappingProxyType({})
    """By node. The folders that the groups load libraries from, and the stores that they keep, are added."""
    query_gpu: bool = True


HOSTS_ONLY = FactsQuery()


def services_on(node: str, groups: Iterable[Group]) -> tuple[Service, ...]:
    return tuple(filter(None, {group.workload.service for group in groups if node in group.nodes}))


async def gather(context: Context, nodes: Iterable[str], query: FactsQuery = HOSTS_ONLY) -> Answers[Facts]:
    async def one(client: NodeClient) -> Facts:
        login, name = await client.login(), client.node.name
        needs: set[ArtifactQuery] = set()
        ports: set[int] = set()
        folders: set[str] = set()
        stores: set[str | None] = set()
        caches: set[str | None] = set()
        for groups, is_pinned in ((query.fresh, False), (query.pinned, True)):
            for group in (group for group in groups if name in group.nodes):
                rank = group.workload.node_names.index(name)
                needs.update(needs_of(group.workload, rank, login, pinned=is_pinned).all)
                needs.update(model_stores(group.workload, login))
                ports.update(group.workload.ports_of(rank))
                folders.update(filter(None, library_path(group.workload, rank, login).values()))
                stores.add(trust_store_of(group.workload, rank, login))
                caches.add(cache_of(group.workload, rank, login))
        if inspect := query.inspect.get(name):
            in_docker = inspect.docker or any(need.kind == "image" for need in needs)
            inspect = dataclasses.replace(
                inspect,
                library_folders=tuple(folders),
                docker=in_docker,
                trust_stores=tuple(filter(None, stores)),
                caches=tuple(filter(None, caches)),
            )
        services = services_on(name, query.services)
        request = Gather(tuple(needs), tuple(ports), services, inspect, query.query_gpu)
        return await unless_frozen(client, request, DEADLINE)

    return await context.nodes.each(nodes, one)


async def unless_frozen(client: NodeClient, request: Request[Reply], deadline: float) -> Reply:
    async with in_background(client.ask(request, deadline)) as asking:
        while not (await asyncio.wait([asking], timeout=SLOW_AFTER))[0]:
            await client.ask(WatchNode(), HEARTBEAT_TIMEOUT)
        return asking.result()

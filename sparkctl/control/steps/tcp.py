"""Finds out whether TCP passes between the nodes of each group.

A connection to a port on which nobody listens is refused by the far node's kernel, which shows that the way
is open and needs nothing started there. So it goes out with the facts, to the addresses of last time. Only
where it meets a firewall, which may refuse in the same way, is a real listener opened.
"""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from sparkctl.checks.input import CheckInput, Reach
from sparkctl.checks.tcp import ways_of
from sparkctl.cluster.context import Context
from sparkctl.plan.release import Release
from sparkctl.policy.firewall import SPARE_PORT
from sparkctl.remote.node import NodeClient
from sparkctl.wire.system import TcpAttempt
from sparkctl.wire.trials import Listen, TryTcp

Answers = dict[tuple[str, str], str | None]


def spare_port(context: Context, release: Release) -> int:
    workloads = [*release.everything, *(group.workload for group in context.goals.wanted_groups())]
    taken = {port for placed in workloads for port in (placed.port, placed.rendezvous_port)}
    return next(port for port in itertools.count(SPARE_PORT) if port not in taken)


def last_tcp_attempts(context: Context, release: Release) -> dict[str, tuple[TcpAttempt, ...]]:
    port, last = spare_port(context, release), context.store.get(f"tcp-attempts:{release.profile}") or {}
    return {node: tuple(TcpAttempt(address, port) for address in own) for node, own in last.items()}


async def try_tcp(context: Context, release: Release, inputs: CheckInput) -> list[Reach]:
    ways = ways_of(inputs)
    answers: Answers = {
        (node, attempt.address): attempt.answer
        for node, _, system in inputs.inspected()
        for attempt in system.tcp_attempts
    }
    wanted = {(way.node, way.address) for way in ways}
    unanswered = {pair for pair, answer in answers.items() if answer not in ("refused", "accepted")}
    if wanted - answers.keys() or unanswered - wanted:
        addresses = {node: [way.address for way in ways if way.node == node] for node, _ in wanted}
        context.store.put_if_possible(f"tcp-attempts:{release.profile}", addresses)
        new = [way for way in ways if (way.node, way.address) not in answers]
        answers |= await _try_ways(context, new, {way.address: spare_port(context, release) for way in new})

    def is_open(way: Reach) -> bool:
        system, answer = inputs.facts[way.peer].system, answers.get((way.node, way.address))
        return answer == "accepted" or (answer == "refused" and not (system and system.firewall))

    doubtful = [way for way in ways if not is_open(way)]
    proven = await _try_ways(context, doubtful, await _listeners(context, doubtful))
    verdicts = {way: proven.get((way.node, way.address)) or "unknown" for way in doubtful}
    return [replace(way, answer=verdicts.get(way, "accepted")) for way in ways]


async def _listeners(context: Context, ways: list[Reach]) -> dict[str, int]:
    async def listen(client: NodeClient) -> dict[str, int]:
        addresses = {way.address for way in ways if way.peer == client.node.name}
        return {address: await client.ask(Listen(address)) for address in addresses}

    answers = await context.nodes.each({way.peer for way in ways}, listen)
    return {address: port for own in answers.replies.values() for address, port in own.items()}


async def _try_ways(context: Context, ways: Iterable[Reach], ports: Mapping[str, int]) -> Answers:
    tcp_attempts: dict[str, list[TcpAttempt]] = {}
    for way in (way for way in ways if way.address in ports):
        tcp_attempts.setdefault(way.node, []).append(TcpAttempt(way.address, ports[way.address]))
    answers = await context.nodes.ask_each({node: TryTcp(tuple(own)) for node, own in tcp_attempts.items()})
    return {(node, one.address): one.answer for node, own in answers.replies.items() for one in own.found}

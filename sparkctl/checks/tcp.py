"""Whether the ranks can open TCP connections to each other, which a ping does not show."""

import itertools
from collections.abc import Iterator, Sequence

from sparkctl.checks.input import CheckInput, Reach, Result
from sparkctl.checks.rails import is_unanswered
from sparkctl.config.cluster import Node
from sparkctl.plan.release import Group, PlacedWorkload
from sparkctl.policy import firewall
from sparkctl.roce.fabric import plan_fabric
from sparkctl.roce.rails import own_addresses
from sparkctl.wire.system import System

TURNED_AWAY = {"silence": "gets no answer", "rejected": "is rejected", "refused": "is rejected"}


def ways_of(inputs: CheckInput) -> list[Reach]:
    """Gives the connections that the groups to be started will make, or else those among all the hosts."""
    if not inputs.groups:
        return _ways([node for node, _ in inputs.reached()], None, inputs)
    groups = (group for group in inputs.spanning() if group.name not in inputs.running)
    return list(
        dict.fromkeys(way for one in groups for way in _ways(one.workload.nodes, one.workload, inputs))
    )


def _ways(nodes: Sequence[Node], placed: PlacedWorkload | None, inputs: CheckInput) -> list[Reach]:
    if len(nodes) < 2 or any(inputs.facts[node.name].interfaces is None for node in nodes):
        return []
    links = plan_fabric([(node, inputs.facts[node.name]) for node in nodes]).links
    ways = []
    for near, far in itertools.permutations(links, 2):
        meeting = [(far.interface, far.address)]
        if placed and placed.engine.workers_hold_rendezvous_port:
            # Only rank 0 connects, over a cable where it has one.
            meeting = [far.nearest_to(near)] if near is links[0] else []
        elif placed and placed.engine.transport == "flare":
            # The cables carry the core to its peers.
            meeting += [(rail.interface, rail.address) for rail in far.rails_to(near)]
        ways += [Reach(near.node, far.node, *end) for end in dict.fromkeys(meeting)]
    return ways


def check_tcp(inputs: CheckInput) -> Iterator[Result]:
    for node, _, system in inputs.inspected():
        # Where a rail carries nothing at all, `roce` says so.
        ways = [way for way in inputs.reaches if way.peer == node and not is_unanswered(way.address, inputs)]
        if closed := [way for way in ways if way.answer in TURNED_AWAY]:
            yield _closed(node, system, closed, inputs)
        elif logged := _logged(node, system, inputs):
            yield logged
        elif untried := [way for way in ways if way.answer != "accepted"]:
            yield Result(node, "unknown", f"TCP from {untried[0].node} to {untried[0].address} was not tried")
        elif ways:
            senders = ", ".join(dict.fromkeys(way.node for way in ways))
            through = f", through {system.firewall}" if system.firewall else ""
            yield Result(node, "ok", f"the node takes connections from {senders}{through}")


def _closed(node: str, system: System, closed: list[Reach], inputs: CheckInput) -> Result:
    first = closed[0]
    name = system.firewall or next((one.firewall for one in reversed(system.kernel_log.blocked)), None)
    whose = f"its firewall {name} is on" if name else "a firewall on either node may be the cause"
    fate = TURNED_AWAY[first.answer or ""]
    message = f"TCP from {first.node} to {first.address} on {first.interface} {fate}: {whose}"
    groups = (group for way in closed for group in inputs.over_roce(way.node, node))
    level = "fail" if any(map(_takes_random_ports, groups)) else "warn"
    senders = {way.node for way in closed}
    peers = [way.address for way in inputs.reaches if way.peer in senders and way.node == node]
    interfaces = [way.interface for way in closed]
    return Result(node, level, message, firewall.remedy(inputs.facts[node], name, interfaces, peers))


def _takes_random_ports(group: Group) -> bool:
    """Return True unless the owner has chosen the interfaces, in which case other addresses may be used."""
    chosen = {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}
    return not any(chosen & group.workload.of_rank(rank).env.keys() for rank in group.ranks)


def _logged(node: str, system: System, inputs: CheckInput) -> Result | None:
    """Report a rendezvous connection that the firewall logged as blocked. A rule may still let our test port
    through.
    """
    last_ready = inputs.last_ready.get(node, 0.0)
    for group in (group for group in inputs.spanning() if node in group.nodes):
        senders = {address: peer for peer in group.nodes for address in own_addresses(inputs.facts[peer])}
        for blocked in reversed(system.kernel_log.blocked):
            is_new = blocked.time is None or blocked.time > last_ready
            if is_new and blocked.port == group.workload.rendezvous_port and blocked.source in senders:
                message = (
                    f"{firewall.dropped(blocked, senders[blocked.source])}, where {group.name}'s ranks meet"
                )
                remedy = firewall.remedy(
                    inputs.facts[node], blocked.firewall, [blocked.interface], [blocked.source]
                )
                return Result(node, "warn", message, f"unless you have opened it since, {remedy}")
    return None

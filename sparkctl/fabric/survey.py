"""Asks the nodes for their ports, and finds out which of them hear each other."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Interface
from typing import NamedTuple

from sparkctl.config.cluster import LOCAL
from sparkctl.fabric import as_root, probe
from sparkctl.fabric.cabling import Cabling, End, Wire, cabling_of, wires_of
from sparkctl.fabric.probe import Network, Port
from sparkctl.remote.node import NodeClient
from sparkctl.roce.rails import is_second_twin
from sparkctl.setup.session import AttendedSession
from sparkctl.wire.codec import decode

BURST = 300
"""Far more packets than an idle port receives meanwhile."""


class Path(NamedTuple):
    """A ping of this MTU from a node's interface to a peer's address."""

    node: str
    interface: str
    peer: str
    address: str
    mtu: int


@dataclass(frozen=True)
class Survey:
    networks: dict[str, Network]
    wires: Sequence[Wire] = ()
    answers: dict[Path, str] = field(default_factory=dict)
    """What came back between ports that share a subnet: `whole`, `small`, `none` or `unknown`."""

    def ports(self, end: End) -> list[Port]:
        """Return a socket's devices, the first rail's first."""
        ports = (port for port in self.networks[end.node].ports if port.socket == end.socket)
        return sorted(ports, key=lambda port: (is_second_twin(port.hca), port.hca))

    def live(self) -> list[tuple[End, Port]]:
        everything = ((name, port) for name, network in self.networks.items() for port in network.ports)
        return [(End(name, port.socket), port) for name, port in everything if port.carrier]

    def cabling(self, names: Sequence[str]) -> Cabling:
        cabling = cabling_of(names, self.wires, [end for end, port in self.live() if port.addresses])
        if not cabling.problems:
            return cabling
        return replace(cabling, problems=(*cabling.problems, *self._other_causes(names)))

    def _other_causes(self, names: Sequence[str]) -> Iterator[str]:
        """Say where a cable may be in place and yet not be seen."""
        wired = {end for wire in self.wires for end in wire}
        for end in dict.fromkeys(end for end, _ in self.live() if end.node in names and end not in wired):
            yield (
                f"There is a cable in {end}, but no other node hears it. "
                "If it leads to a switch, put all the nodes' ports there in one VLAN."
            )
        for name in names:
            ports = self.networks[name].ports
            if not ports:
                yield f"{name} has no RDMA device, as when it started with no cable in. Plug one in, and reboot it."
            if off := [f"sudo ip link set {port.interface} up" for port in ports if not port.enabled]:
                yield f"{name} has ports that are switched off, and so show no cable. Run `{' && '.join(off)}` there."


async def network_of(client: NodeClient) -> Network:
    # On the machine that this runs on, the way in is the owner's own login.
    connection = os.environ.get("SSH_CONNECTION", "") if client.node.ssh == LOCAL else ""
    return decode(Network, await client.call(probe.read_network, f"/{as_root.STATUS}", connection))


def lacks_addresses(session: AttendedSession) -> bool:
    """Tell whether a node of several has a cable in, and no address on any of its rails."""
    networks = session.each(network_of).replies.values() if len(session.fleet) > 1 else []
    cabled = ([port for port in network.ports if port.carrier] for network in networks)
    return any(ports and not any(port.addresses for port in ports) for ports in cabled)


async def ping(client: NodeClient, paths: Sequence[Path]) -> dict[Path, str]:
    """Try those of the paths that start on this node."""
    own = [path for path in paths if path.node == client.node.name]
    asked = [(path.interface, path.address, path.mtu) for path in own]
    return dict(zip(own, await client.call(probe.ping_paths, asked) if own else [], strict=True))


def take_survey(session: AttendedSession) -> Survey:
    """Find the wires in three ways, since a port may have an IPv4 address, an IPv6 link-local one, or neither."""
    survey = Survey(session.all(network_of))
    names, live = list(survey.networks), survey.live()
    if len(names) == 1:
        return survey
    interfaces = {name: [port.interface for end, port in live if end.node == name] for name in names}
    at = {(end.node, port.interface): end for end, port in live}

    paths = dict(paths_within_subnets(live))
    pings = session.all(lambda client: ping(client, list(paths)))
    answers = {path: answer for own in pings.values() for path, answer in own.items()}
    answered = (path for path, answer in answers.items() if answer in ("whole", "small"))
    # An address that two ports have proves nothing about either.
    heard = [(at[p.node, p.interface], paths[p]) for p in answered if _holders(live, p.address) == 1]

    def silent() -> list[End]:
        wired = {end for wire in wires_of(names, heard) for end in wire}
        return [end for end, _ in live if end not in wired]

    by_mac = {port.mac: end for end, port in live}
    for name, macs in session.all(
        lambda client: client.call(probe.hear, interfaces[client.node.name])
    ).items():
        heard += [(at[name, own], by_mac[mac]) for own in macs for mac in macs[own] if mac in by_mac]

    for end in dict.fromkeys(silent()):
        if end in silent():
            sender = next(port for port in survey.ports(end) if port.carrier).interface
            heard += [(end, at[far]) for far in _who_counts(session, interfaces, end.node, sender)]
    return replace(survey, wires=wires_of(names, heard), answers=answers)


def _holders(live: Sequence[tuple[End, Port]], address: str) -> int:
    return sum(own.partition("/")[0] == address for _, port in live for own in port.addresses)


def paths_within_subnets(live: Sequence[tuple[End, Port]]) -> Iterator[tuple[Path, End]]:
    for (near, port), (far, other) in itertools.permutations(live, 2):
        for own, theirs in itertools.product(port.addresses, other.addresses):
            mine, address = IPv4Interface(own), IPv4Interface(theirs)
            if near.node != far.node and mine.network == address.network:
                yield Path(near.node, port.interface, far.node, str(address.ip), port.mtu), far


def _who_counts(
    session: AttendedSession, interfaces: Mapping[str, list[str]], node: str, sender: str
) -> set[tuple[str, str]]:
    """Send bursts from one port, and return the ports whose counters rise by about that much each time."""

    def counters() -> dict[tuple[str, str], int]:
        read = session.all(lambda client: client.call(probe.count_received, interfaces[client.node.name]))
        return {(name, interface): count for name in read for interface, count in read[name].items()}

    before = counters()
    hearing = set(before)
    # Two sizes, so that steady traffic is not taken for a burst.
    for packets in (BURST, BURST // 3):
        session.run(session.fleet[node].call(probe.send_burst, sender, packets))
        after = counters()
        hearing = {port for port in hearing if 0.9 <= (after.get(port, 0) - before[port]) / packets <= 1.6}
        before = after
    return hearing

"""Decides each rail's address and MTU. What works already stays as it is."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import NamedTuple

from sparkctl.errors import Refused
from sparkctl.fabric.cabling import Cabling, Wire
from sparkctl.fabric.probe import Port
from sparkctl.fabric.survey import Path, Survey

# Home networks are mostly in 192.168, and Docker takes 172.17 upwards as it needs them.
POOLS = tuple(map(IPv4Network, ("10.20.0.0/16", "192.168.192.0/18", "172.16.0.0/16", "198.18.0.0/16")))
USUAL_MTU = 9000
# A VPN that takes all traffic routes 0.0.0.0/1 and 128.0.0.0/1, which are default routes in all but name.
SHORTEST_REAL_PREFIX = 8


class Member(NamedTuple):
    node: str
    port: Port

    def address_in(self, subnet: IPv4Network | None) -> IPv4Interface | None:
        return next((one for one in map(IPv4Interface, self.port.addresses) if one.network == subnet), None)

    @property
    def subnets(self) -> list[IPv4Network]:
        return list(dict.fromkeys(IPv4Interface(address).network for address in self.port.addresses))


class Setting(NamedTuple):
    node: str
    port: Port
    address: IPv4Interface
    mtu: int

    @property
    def is_new(self) -> bool:
        return str(self.address) not in self.port.addresses or self.mtu != self.port.mtu


@dataclass(frozen=True)
class Wishes:
    pool: IPv4Network | None = None
    mtu: int | None = None
    hcas: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The only devices to use on a node, where cluster.yaml names some."""
    taken: Collection[IPv4Address] = ()
    """Addresses that a machine outside the cluster has."""


@dataclass(frozen=True)
class Addressing:
    rails: tuple[tuple[Setting, ...], ...] = ()
    """Each rail has one setting for every node on its wire."""
    problems: tuple[str, ...] = ()

    def changes(self, node: str | None = None) -> list[Setting]:
        return [one for rail in self.rails for one in rail if one.is_new and node in (None, one.node)]

    @property
    def paths(self) -> list[Path]:
        """Every rail, in both directions between every two of its nodes."""
        return [path_between(*pair) for rail in self.rails for pair in itertools.permutations(rail, 2)]


def path_between(near: Setting, far: Setting) -> Path:
    return Path(near.node, near.port.interface, far.node, str(far.address.ip), near.mtu)


def plan_addresses(survey: Survey, cabling: Cabling, wishes: Wishes) -> Addressing:
    if cabling.problems:
        return Addressing(problems=cabling.problems)
    by_wire = [_rails_on(wire, survey, wishes) for wire in cabling.wires]
    if bare := [wire for wire, rails in zip(cabling.wires, by_wire, strict=True) if not rails]:
        return Addressing(problems=tuple(map(_has_no_rail, bare)))
    own = {(one.node, one.port.interface) for rails in by_wire for rail in rails for one in rail}
    routes = {
        (IPv4Network(route.network, strict=False), (node, route.interface))
        for node, network in survey.networks.items()
        for route in network.routes
    }
    real = [(net, where) for net, where in routes if net.prefixlen >= SHORTEST_REAL_PREFIX]
    fresh = _free_subnets(_pools(survey, wishes), {net for net, _ in real})
    # A subnet that is partly in place is completed, unless something else on these nodes leads there.
    elsewhere = {net for net, where in real if where not in own}
    planned: list[tuple[Setting, ...]] = []
    for rails in by_wire:
        on_other_wires = {rail[0].address.network for rail in planned}
        for rail in rails:
            subnet = _subnet_to_keep(rail, on_other_wires, elsewhere, is_one_wire=len(by_wire) == 1)
            is_shared = any(other[0].address.network == subnet for other in planned)
            if subnet is None or (is_shared and sum(bool(one.address_in(subnet)) for one in rail) < 2):
                subnet = next(fresh)
            planned.append(_settings(rail, subnet, survey, wishes, planned))
    return Addressing(tuple(planned), tuple(dict.fromkeys(_problems(planned, survey))))


def _has_no_rail(wire: Wire) -> str:
    return (
        f"No rail joins {' and '.join(map(str, wire))}. "
        "See that `hcas` in cluster.yaml names the devices of those ports, and that they have a link."
    )


def _rails_on(wire: Wire, survey: Survey, wishes: Wishes) -> list[list[Member]]:
    """Pair the devices of a wire's sockets: first with first, unless their subnets pair them the other way."""
    sockets = [[Member(end.node, port) for port in survey.ports(end)] for end in wire]

    def agreement(members: Sequence[Member]) -> int:
        return sum(bool(set(a.subnets) & set(b.subnets)) for a, b in zip(sockets[0], members, strict=False))

    rails = zip(*(max(members, members[::-1], key=agreement) for members in sockets), strict=False)

    def is_wanted(one: Member) -> bool:
        return one.port.carrier and one.port.hca in (wishes.hcas.get(one.node) or [one.port.hca])

    return [list(rail) for rail in rails if all(map(is_wanted, rail))]


def _subnet_to_keep(
    rail: Sequence[Member],
    used: Collection[IPv4Network],
    elsewhere: Collection[IPv4Network],
    is_one_wire: bool,
) -> IPv4Network | None:
    counts = Counter(subnet for one in rail for subnet in one.subnets if subnet not in used)
    for subnet, count in sorted(counts.items(), key=lambda item: (-item[1], item[0].is_link_local, item[0])):
        if count == len(rail):
            # Link-local addresses are all in one subnet, so they cannot tell the cables of a ring apart.
            if is_one_wire or not subnet.is_link_local:
                return subnet
        elif (
            not subnet.is_link_local
            and subnet.num_addresses >= 2 * len(rail)
            and not any(map(subnet.overlaps, elsewhere))
            and not any(one.port.leased for one in rail)
        ):
            return subnet
    return None


def _settings(
    rail: Sequence[Member],
    subnet: IPv4Network,
    survey: Survey,
    wishes: Wishes,
    planned: Sequence[Sequence[Setting]],
) -> tuple[Setting, ...]:
    mtus = [one.port.mtu for one in rail if one.address_in(subnet)]
    mtu = wishes.mtu or max(mtus, key=lambda mtu: (mtus.count(mtu), mtu), default=USUAL_MTU)
    given = {one.address.ip for other in planned for one in other}
    held = {IPv4Interface(address).ip for _, port in survey.live() for address in port.addresses}
    settings = []
    for one in rail:
        address = one.address_in(subnet)
        if address is None or address.ip in given:
            # The last number is the node's place in cluster.yaml where that is free, so it is easy to remember.
            hosts = itertools.chain(
                itertools.islice(subnet.hosts(), list(survey.networks).index(one.node), None), subnet.hosts()
            )
            free = next((ip for ip in hosts if ip not in given | held and ip not in wishes.taken), None)
            if free is None:
                raise Refused(f"cannot give {one.node} an address, because {subnet} is full")
            address = IPv4Interface((free, subnet.prefixlen))
        given.add(address.ip)
        settings.append(Setting(one.node, one.port, address, mtu))
    return tuple(settings)


def _pools(survey: Survey, wishes: Wishes) -> Sequence[IPv4Network]:
    if wishes.pool:
        return [wishes.pool]
    for node, network in survey.networks.items():
        if network.pool:
            try:
                return [parse_pool(network.pool)]
            except ValueError as error:
                raise Refused(f"cannot use SPARKCTL_FABRIC_POOL of {node}: {error}") from None
    return POOLS


def parse_pool(text: str) -> IPv4Network:
    try:
        pool = IPv4Network(text.strip(), strict=False)
    except ValueError:
        raise ValueError(f'expected a range of addresses such as 10.50.0.0/16, not "{text}"') from None
    if pool.is_global or pool.is_multicast or pool.is_link_local or pool.is_reserved:
        raise ValueError(f"{pool} is not a private range; choose one such as 10.50.0.0/16")
    if not SHORTEST_REAL_PREFIX <= pool.prefixlen <= 24:
        raise ValueError(f"each rail takes a /24, so give a range from /8 to /24, not {pool}")
    return pool


def _free_subnets(pools: Sequence[IPv4Network], routes: Collection[IPv4Network]) -> Iterator[IPv4Network]:
    for pool in pools:
        yield from (net for net in pool.subnets(new_prefix=24) if not any(map(net.overlaps, routes)))
    raise Refused(
        f"cannot give each rail a /24 of its own from {', '.join(map(str, pools))}, beside the routes that "
        "the nodes have; name a larger or another range, as in `sparkctl fabric plan --pool 10.50.0.0/16`"
    )


def _problems(rails: Sequence[Sequence[Setting]], survey: Survey) -> Iterator[str]:
    for rail in rails:
        for one in (one for one in rail if one.is_new):
            network, name = survey.networks[one.node], one.port.interface
            if name in network.management:
                yield (
                    f"{name} on {one.node} needs a change, but it carries this SSH login or the default route, so "
                    "sparkctl will not touch it. Reach that node through its RJ-45 port, and try again."
                )
            if one.port.master:
                yield f"{name} on {one.node} is part of {one.port.master}. Take it out of that, and try again."
            if not network.has_netplan:
                yield f"{one.node} has no netplan. Run `sudo apt install netplan.io` there."
        for near, far in itertools.combinations((one for one in rail if not one.is_new), 2):
            for path in (path_between(near, far), path_between(far, near)):
                if (answer := survey.answers.get(path, "unknown")) != "whole":
                    yield describe_failure(path, answer)
                    break


def describe_failure(path: Path, answer: str) -> str:
    way = f"from {path.interface} on {path.node} to {path.address} on {path.peer}"
    if answer == "small":
        return (
            f"Only small packets get {way}. Allow frames of {path.mtu} bytes on the switch, "
            "or run `sparkctl fabric apply --mtu 1500`, which is nearly as fast."
        )
    happened = "No ping gets" if answer == "none" else "A ping could not be sent"
    return (
        f"{happened} {way}. Check the cable and any firewall, "
        f"until `ping -I {path.interface} {path.address}` works on {path.node}."
    )

"""How the nodes of one group reach each other. Two rails that share a subnet are taken to be cabled."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkctl.config.cluster import Node
from sparkctl.roce.rails import Rail, ipv4_of, rails_of, wired
from sparkctl.wire.facts import Facts

EACH_HCA_CHOOSES = -1


@dataclass(frozen=True)
class Link:
    """One rank's place in the fabric."""

    node: str
    rails: tuple[Rail, ...]
    interface: str
    """What the ranks meet over, with `address` on it."""
    address: str
    decoys: tuple[str, ...] = ()
    """Other addresses that come first in a rail's GID table, which an automatic choice would take."""

    @property
    def hcas(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rail.hca for rail in self.rails))

    @property
    def gid_index(self) -> int:
        """One number serves every HCA of a process, so it is pinned only where they agree."""
        indexes = {rail.gid_index for rail in self.rails}
        return indexes.pop() if len(indexes) == 1 else EACH_HCA_CHOOSES

    def rails_to(self, peer: "Link") -> tuple[Rail, ...]:
        return tuple(rail for rail in self.rails if rail.subnet in {far.subnet for far in peer.rails})

    def nearest_to(self, peer: "Link") -> tuple[str, str]:
        """The interface and address on a cable to that peer, or else where the ranks meet."""
        cabled = [(rail.interface, rail.address) for rail in self.rails_to(peer)]
        meeting = (self.interface, self.address)
        return meeting if meeting in cabled or not cabled else cabled[0]

    def describe(self) -> str:
        return ", ".join(f"{rail.hca} at GID index {rail.gid_index}" for rail in self.rails) or "no rail"


@dataclass(frozen=True)
class Fabric:
    topology: str
    """`single`, `pair`, `switch`, `mesh`, `ring`, or `none` where the rails do not join the ranks."""
    links: tuple[Link, ...]

    @property
    def neighbours(self) -> list[tuple[Link, Link]]:
        """The pairs of ranks that exchange data directly."""
        if self.topology == "ring":
            return _around(self.links)
        return list(itertools.combinations(self.links, 2))

    @property
    def rails_per_peer(self) -> int:
        return min((len(near.rails_to(far)) for near, far in self.neighbours), default=0)


def plan_fabric(nodes: Sequence[tuple[Node, Facts]]) -> Fabric:
    """`nodes` are in rank order."""
    links = [
        Link(
            node.name, tuple(r for r in rails_of(facts) if not node.hcas or r.hca in node.hcas), *wired(facts)
        )
        for node, facts in nodes
    ]
    if len(links) == 1:
        return Fabric("single", tuple(links))
    common = set.intersection(*({rail.subnet for rail in link.rails} for link in links))
    topology = ("pair" if len(links) == 2 else "switch") if common else _point_to_point(links)
    chosen = []
    for link, (_, facts) in zip(links, nodes, strict=True):
        peers = (peer for peer in links if peer is not link)
        wanted = common or {rail.subnet for peer in peers for rail in peer.rails}
        chosen.append(_keeping(link, [rail for rail in link.rails if rail.subnet in wanted], facts))
    if shared := [
        rail.subnet for rail in chosen[0].rails if all(_on(link, rail) for link in chosen) and common
    ]:
        meeting = [next(rail for rail in link.rails if rail.subnet == shared[0]) for link in chosen]
        chosen = [
            replace(link, interface=rail.interface, address=rail.address)
            for link, rail in zip(chosen, meeting, strict=True)
        ]
    return Fabric(topology, tuple(chosen))


def _on(link: Link, rail: Rail) -> bool:
    return any(own.subnet == rail.subnet for own in link.rails)


def _keeping(link: Link, rails: list[Rail], facts: Facts) -> Link:
    # Of several subnets on one HCA, every node must take the same: a configured one, then the lowest.
    best: dict[str, Rail] = {}
    for rail in sorted(rails, key=lambda rail: (rail.subnet.is_link_local, rail.subnet)):
        best.setdefault(rail.hca, rail)
    decoys = [
        str(address)
        for hca in facts.hcas
        for gid in hca.gids
        if hca.name in best and gid.index < best[hca.name].gid_index and (address := ipv4_of(gid))
    ]
    return replace(link, rails=tuple(rail for rail in rails if best[rail.hca] is rail), decoys=tuple(decoys))


def _point_to_point(links: Sequence[Link]) -> str:
    if all(near.rails_to(far) for near, far in itertools.combinations(links, 2)):
        return "mesh"
    return "ring" if all(near.rails_to(far) for near, far in _around(links)) else "none"


def _around(links: Sequence[Link]) -> list[tuple[Link, Link]]:
    return list(itertools.pairwise([*links, links[0]]))


def cable_order(links: Sequence[Link]) -> list[str] | None:
    """The order in which the ranks would form a ring, since RoCE is not relayed."""
    order = [links[0]]
    while following := [link for link in links if link not in order and order[-1].rails_to(link)]:
        order.append(following[0])
    closed = len(order) == len(links) > 2 and order[-1].rails_to(order[0])
    return [link.node for link in order] if closed else None

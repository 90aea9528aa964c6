"""Which rails to try, so that each is heard to send and to receive."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparkctl.roce.fabric import Link
from sparkctl.roce.rails import Rail, is_second_twin
from sparkctl.wire.system import RailPath


class Hop(NamedTuple):
    node: str
    rail: Rail
    peer: str
    far: Rail
    ends: tuple[Rail, ...]
    """All of the peer's rails on that subnet, with the likeliest first."""

    @property
    def path(self) -> RailPath:
        first, *others = (
            RailPath(self.rail.interface, far.address, min(self.rail.mtu, far.mtu)) for far in self.ends
        )
        return RailPath(first.interface, first.address, first.mtu, tuple(others))

    def ending_at(self, address: str | None) -> "Hop":
        return self._replace(far=next((far for far in self.ends if far.address == address), self.far))


def hops(links: Sequence[Link]) -> Iterator[Hop]:
    """From each rail to the next node on its subnet. Every pair would be 480 pings on 16 nodes."""
    for position, link in enumerate(links):
        following = [*links[position + 1 :], *links[:position]]
        for rail in link.rails:
            peers = ((peer.node, ends) for peer in following if (ends := _ends(rail, peer)))
            if found := next(peers, None):
                yield Hop(link.node, rail, found[0], found[1][0], found[1])


def _ends(rail: Rail, peer: Link) -> tuple[Rail, ...]:
    """NVIDIA's script puts both twins in one subnet, so the rail in the same place comes first."""

    def unlikeness(far: Rail) -> tuple[bool, bool]:
        return is_second_twin(far.hca) != is_second_twin(rail.hca), far.hca != rail.hca

    return tuple(sorted((far for far in peer.rails if far.subnet == rail.subnet), key=unlikeness))

"""Which rails to try, so that each is heard to send and to receive."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparkctl.roce.fabric import Link
from sparkctl.roce.rails import Rail
from sparkctl.wire.system import RailPath


class Hop(NamedTuple):
    node: str
    rail: Rail
    peer: str
    far: Rail

    @property
    def path(self) -> RailPath:
        return RailPath(self.rail.interface, self.far.address, min(self.rail.mtu, self.far.mtu))


def hops(links: Sequence[Link]) -> Iterator[Hop]:
    """From each rail to the next node on its subnet. Every pair would be 480 pings on 16 nodes."""
    for position, link in enumerate(links):
        following = [*links[position + 1 :], *links[:position]]
        for rail in link.rails:
            ends = ((peer.node, far) for peer in following for far in peer.rails if far.subnet == rail.subnet)
            if end := next(ends, None):
                yield Hop(link.node, rail, *end)

"""Names the layout that the cables form, or says which cable to move."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

LARGEST_RING = 4
SOCKETS = (0, 1)


class End(NamedTuple):
    """A QSFP socket. Port 0 is the one beside the RJ-45."""

    node: str
    socket: int

    def __str__(self) -> str:
        return f"port {self.socket} of {self.node}"


Wire = tuple[End, ...]
"""The sockets that hear each other: the two ends of a cable, or all that are on one switch."""


@dataclass(frozen=True)
class Cabling:
    topology: str
    """`single`, `pair`, `switch`, `mesh`, `ring`, or `none` where the cables must be changed."""
    wires: tuple[Wire, ...]
    """Those that the layout uses. A ring's are in order, each from one node to the next."""
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def order(self) -> list[str] | None:
        """The only order in which a ring's nodes can be ranked, apart from where it starts and its direction."""
        return [wire[0].node for wire in self.wires] if self.topology == "ring" else None


def wires_of(names: Sequence[str], heard: Iterable[tuple[End, End]]) -> list[Wire]:
    """Join the sockets that hear each other, in either direction. A socket's two devices hear each other too."""
    groups: list[set[End]] = []
    for pair in (set(pair) for pair in heard if pair[0] != pair[1]):
        touching = [group for group in groups if group & pair]
        groups = [group for group in groups if not group & pair] + [pair.union(*touching)]

    def place(end: End) -> tuple[int, int]:
        return names.index(end.node), end.socket

    return sorted((tuple(sorted(group, key=place)) for group in groups), key=lambda wire: place(wire[0]))


def nodes_on(wire: Wire) -> set[str]:
    return {end.node for end in wire}


def cabling_of(names: Sequence[str], wires: Sequence[Wire], addressed: Collection[End] = ()) -> Cabling:
    """Judge the wires among these nodes. Of two that would both do, the one with more `addressed` ends is used."""
    if len(names) == 1:
        return Cabling("single", ())
    among = (tuple(end for end in wire if end.node in names) for wire in wires)
    wires = [wire for wire in among if len(wire) > 1]
    if whole := [wire for wire in wires if nodes_on(wire) == set(names)]:
        best = max(whole, key=lambda wire: sum(end in addressed for end in wire))
        used = tuple(max((e for e in best if e.node == name), key=addressed.__contains__) for name in names)
        spare = [f"The cable in {end} adds nothing" for end in best if end not in used]
        spare += [f"The {_named(wire)} adds nothing" for wire in wires if wire != best]
        why = "since both ports of a Spark share the same PCIe links. It gets no address, and you can take it out"
        return Cabling(
            "pair" if len(names) == 2 else "switch", (used,), (), tuple(f"{s}, {why}." for s in spare)
        )
    if len(names) > LARGEST_RING or any(len(wire) > 2 for wire in wires):
        return Cabling("none", tuple(wires), tuple(_to_the_switch(names, wires)))
    return _ring(names, wires)


def _named(wire: Wire) -> str:
    if len(wire) == 2:
        return f"cable between {wire[0]} and {wire[1]}"
    return f"second switch, with {', '.join(map(str, wire))},"


def _to_the_switch(names: Sequence[str], wires: Sequence[Wire]) -> Iterator[str]:
    switch = max((wire for wire in wires if len(wire) > 2), key=lambda w: len(nodes_on(w)), default=())
    there = [name for name in names if name in nodes_on(switch)]
    target = f"the switch that {', '.join(there)} are on" if there else "one switch for all nodes"
    for name in (name for name in names if name not in there):
        if own := [(end, wire) for wire in wires for end in wire if end.node == name]:
            end, wire = own[0]
            far = next(other for other in wire if other != end) if len(wire) == 2 else "another switch"
            yield f"The cable in {end} leads to {far}. Cable that port to {target} instead."
        else:
            yield f"{name} is cabled to no other node. Cable its port 0 to {target}."


def _ring(names: Sequence[str], wires: Sequence[Wire]) -> Cabling:
    """Compare the cables with the ring that they come closest to. Three in a ring are a mesh, and two a pair."""

    def cable(near: str, far: str) -> Wire | None:
        found = (wire for wire in wires if nodes_on(wire) == {near, far})
        return next((wire if wire[0].node == near else wire[::-1] for wire in found), None)

    def steps(order: Sequence[str]) -> list[tuple[str, str]]:
        return list(itertools.pairwise([*order, order[0]] if len(order) > 2 else order))

    orders = ([names[0], *rest] for rest in itertools.permutations(names[1:]))
    order = max(orders, key=lambda order: sum(bool(cable(*step)) for step in steps(order)))
    kept = [wire for step in steps(order) if (wire := cable(*step))]
    if missing := [step for step in steps(order) if not cable(*step)]:
        spare = [wire for wire in wires if wire not in kept and wire[::-1] not in kept]
        return Cabling("none", tuple(wires), tuple(_moves(missing, kept, spare)))
    notes = []
    # NVIDIA's guide goes from port 0 to the next node's port 1, in either direction.
    if swaps := min(([wire[0].node for wire in kept if wire[0].socket == s] for s in SOCKETS), key=len):
        notes.append(
            "NVIDIA's guide has each cable go from a port 0 to a port 1. "
            f"To match it, swap the two cables at {' and at '.join(swaps)}."
        )
    if order != list(names):
        notes.append(
            "A ring's ranks must follow its cables. "
            f"List the nodes in cluster.yaml in this order: {', '.join(order)}."
        )
    return Cabling("mesh" if len(names) == 3 else "ring", tuple(kept), (), tuple(notes))


def _moves(missing: Sequence[tuple[str, str]], kept: Sequence[Wire], spare: list[Wire]) -> Iterator[str]:
    taken = {end for wire in kept for end in wire}
    for near, far in missing:
        why = f"{near} is not cabled to {far}."
        # A spare cable that has one end in the right node needs only its other end moved.
        ends = [(wire, end) for wire in spare for end in wire if end.node in (near, far) and end not in taken]
        if ends:
            wire, stays = ends[0]
            goes = wire[1] if stays == wire[0] else wire[0]
            taken.add(stays)
            to = _take_free(far if stays.node == near else near, taken)
            yield f"{why} The cable in {stays} leads to {goes}: move that end to {to}."
        else:
            wire = spare[0] if spare else ()
            what = f"Take out the {_named(wire)}, and plug it" if wire else "Plug a cable"
            yield f"{why} {what} into {_take_free(near, taken)} and {_take_free(far, taken)}."
        spare = [other for other in spare if other != wire]


def _take_free(node: str, taken: set[End]) -> End:
    end = next(End(node, socket) for socket in SOCKETS if End(node, socket) not in taken)
    taken.add(end)
    return end

"""The order in which files spread, so that they travel over cables wherever the cables allow."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple


class Move(NamedTuple):
    source: str
    target: str
    names: tuple[str, ...]


def copy_rounds(
    held: Mapping[str, Collection[str]],
    wanted: Mapping[str, Collection[str]],
    cabled: Callable[[str, str], bool],
) -> Iterator[list[Move]]:
    """Yield rounds of moves that run at once. On a ring, a far node waits until its neighbour has the files."""
    has = {node: set(held.get(node, ())) for node in (*held, *wanted)}
    while True:
        possible = [
            Move(source, target, tuple(sorted(names)))
            for target in wanted
            for source in has
            if (names := has[source].intersection(wanted[target]) - has[target])
        ]
        if not possible:
            return
        # Without a cable one node goes first, since the others may then get it from that one.
        choices = [move for move in possible if cabled(move.source, move.target)] or possible[:1]
        moves: list[Move] = []
        for target in dict.fromkeys(move.target for move in choices):
            busy = [move.source for move in moves]
            own = (move for move in choices if move.target == target)
            moves.append(min(own, key=lambda move: (-len(move.names), busy.count(move.source))))
        yield moves
        for move in moves:
            has[move.target].update(move.names)

"""Which of the machines that the daemon knows each node of cluster.yaml is, whatever it is called now."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence

from sparkctl.config.cluster import Node
from sparkctl.store.records import Machine

# Leaves room for a suffix within the longest name.
LONGEST_STEM = 50


def match(known: Mapping[str, Machine], nodes: Sequence[Node], seen: Mapping[str, str]) -> dict[str, Node]:
    """Pair stored names with the file's nodes. `seen` has the id of the machine that each destination last led to."""

    def same_id(name: str, node: Node) -> bool:
        return node.destination in seen and seen[node.destination] == known[name].id

    def same_destination(name: str, node: Node) -> bool:
        return known[name].destination == node.destination

    def may_have_moved(name: str, node: Node) -> bool:
        return name == node.name and (node.destination not in seen or known[name].id is None)

    pairs: dict[str, Node] = {}
    rules: tuple[Callable[[str, Node], bool], ...] = (same_id, same_destination, may_have_moved)
    for rule in rules:
        # Where a rule allows several pairs, a name that stays goes first.
        for name, node in sorted(itertools.product(known, nodes), key=lambda pair: pair[0] != pair[1].name):
            if name not in pairs and node not in pairs.values() and rule(name, node):
                pairs[name] = node
    return pairs


def renames(
    known: Mapping[str, Machine], nodes: Sequence[Node], pairs: Mapping[str, Node]
) -> dict[str, Node]:
    """Return what each stored name must become. A machine whose name has gone to another gets one of its own."""
    changed = {name: node for name, node in pairs.items() if node.name != name}
    in_file = {node.name for node in nodes}
    for name in sorted(in_file.intersection(known).difference(pairs)):
        taken = {*known, *in_file, *(node.name for node in changed.values())}
        changed[name] = Node(name=_former(name, taken), ssh=known[name].destination)
    return changed


def _former(name: str, taken: Collection[str]) -> str:
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(free for suffix in suffixes if (free := f"{name[:LONGEST_STEM]}-former{suffix}") not in taken)

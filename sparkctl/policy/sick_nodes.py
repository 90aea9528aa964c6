"""Tells a node on which everything fails from items that would fail anywhere.

A node on which several items in a row fail at once is rested, and the others try those items. If one succeeds
there, the node is sick. If all fail there too, it was not to blame, and it goes on.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

FAILURES_IN_A_ROW = 3
# Python takes many seconds to import PyTorch and find that there is no GPU.
AT_ONCE = 60.0


@dataclass
class _Record:
    limit: int = FAILURES_IN_A_ROW
    failed: list[int] = field(default_factory=list)
    """The items that have failed at once, in a row."""
    on_trial: set[int] = field(default_factory=set)
    """Those that it gave back, and that have no result yet."""
    is_sick: bool = False


class NodeHealth:
    def __init__(self, nodes: Collection[str]) -> None:
        self._records = {node: _Record() for node in nodes}

    @property
    def working(self) -> set[str]:
        return {node for node, own in self._records.items() if not (own.on_trial or own.is_sick)}

    def is_sick(self, node: str) -> bool:
        return self._records[node].is_sick

    def note_gone(self, node: str) -> None:
        """Note that a node takes no more items. If it was the last that worked, the rested ones go on."""
        del self._records[node]
        if not self.working:
            for own in self._records.values():
                own.on_trial.clear()

    def note_success(self, node: str, item: int) -> None:
        self._records[node] = _Record()
        for own in self._records.values():
            own.is_sick |= item in own.on_trial

    def note_failure(self, node: str, item: int, *, at_once: bool) -> list[int]:
        """Return the items that the node gives back, if it is now rested."""
        own = self._records[node]
        own.failed = [*own.failed, item] if at_once else []
        for other in self._records.values():
            if other.on_trial == {item}:
                other.limit *= 2  # so that a command that fails everywhere is not all run twice
            other.on_trial.discard(item)
        if len(own.failed) < own.limit or not self.working - {node}:
            return []
        suspect, own.failed = own.failed, []
        return suspect

    def rest(self, node: str, items: Collection[int]) -> None:
        self._records[node].on_trial = set(items)

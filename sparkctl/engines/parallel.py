"""How a model is split over a group's nodes, each of which has one GPU."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sparkctl.engines.flags import Option


class Split(NamedTuple):
    tensor: int
    others: Mapping[str, int]
    """The sizes above 1 that multiply it, by their flags."""

    @property
    def gpus(self) -> int:
        return self.tensor * math.prod(self.others.values())

    def mismatch(self, size: int) -> str | None:
        if self.gpus == size:
            return None
        factors = " x ".join([f"tensor size {self.tensor}", *(f"{k} {v}" for k, v in self.others.items())])
        have = "its node has 1" if size == 1 else f"its {size} nodes have {size}"
        return f"{factors} takes {self.gpus} GPU{'s' * (self.gpus > 1)}, and {have}"


def split_of(args: Sequence[Any], size: int, tensor: Option, others: Sequence[Option]) -> Split | None:
    """The tensor size that `args` leaves out takes the nodes that are left. None if a size is not a number."""
    given = {option: text for option in (tensor, *others) if (text := option.given(args)) is not None}
    if not all(text.isdecimal() and int(text) for text in given.values()):
        return None
    sizes = {option.name: int(text) for option, text in given.items() if option != tensor and int(text) > 1}
    return Split(int(given.get(tensor) or max(1, size // math.prod(sizes.values()))), sizes)

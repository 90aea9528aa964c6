"""Simulated GPU work, as a render or a batch job does it: memory taken at once or steadily, for a while."""

import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from ..state import GIB
from .rank import POLL_SECONDS, Rank

A_MOMENT = 0.1
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."


def amount(value: str | float) -> float:
    if not 0 <= float(value) < 2**31:
        raise ValueError(value)
    return float(value)


class Work(NamedTuple):
    gib: float = 0
    seconds: float | None = None
    until: str | None = None
    gib_per_second: float = 0

    def keep_going(self, rank: Rank, cancelled: Callable[[], bool] = lambda: False) -> bool:
        """Ends at `seconds` or `until`, whichever comes first, and returns False if cancelled before.

        What `gib_per_second` has taken is given back at the end.
        """
        open_ended = math.inf if self.until or self.gib_per_second else A_MOMENT
        seconds = open_ended if self.seconds is None else self.seconds
        began, grown, exhausted = time.monotonic(), 0, False
        try:
            while (spent := time.monotonic() - began) < seconds:
                if self.until and os.path.exists(self.until):
                    break
                if cancelled():
                    return False
                rank.wait_if_hung()
                if (wanted := int(spent * self.gib_per_second * GIB) - grown) and not exhausted:
                    taken = rank.take_up_to(wanted)
                    grown, exhausted = grown + taken, taken < wanted
                    if exhausted:
                        rank.note("exhausted")  # where a real Spark would lock up
                time.sleep(POLL_SECONDS)
            return True
        finally:
            rank.give_back(grown)

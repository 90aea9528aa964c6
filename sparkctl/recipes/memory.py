"""Whether a recipe's memory setting leaves a Spark enough to stay clear of the guard."""

from collections.abc import Sequence

from sparkctl.engines import ENGINES
from sparkctl.recipes.draft import Draft
from sparkctl.units import GIB, show_size
from sparkctl.wire.guard import ACT
from sparkctl.wire.memory import Memory

# An import asks no node, so it reckons with an idle 128 GB Spark. Preflight uses the real figures.
IDLE_SPARK = Memory(total=int(121.69 * GIB), available=115 * GIB, free=115 * GIB)


def warn_of_memory(draft: Draft, words: Sequence[str]) -> None:
    left = ENGINES[draft.runtime.engine].left_by_owner(words, IDLE_SPARK)
    if left is not None and left < ACT:
        amount = f"about {show_size(left)}" if left > 0 else "next to nothing"
        draft.warnings.append(
            f"its memory setting leaves an idle Spark {amount}, and the guard acts below {show_size(ACT)}; "
            "lower the fraction, or put `guard: {act: 1GiB}` in the profile"
        )

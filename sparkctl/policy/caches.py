"""Whether a group may keep vLLM's kernel tuning from its last start."""

from collections.abc import Sequence

from sparkctl.wire.caches import CacheState


def keeps_tuning(ranks: Sequence[CacheState], *, after_a_stall: bool) -> bool:
    """Return True if all ranks may keep their tuning. One that alone skips tuning leaves the others waiting."""
    counts = {rank.tuning_files for rank in ranks}
    if counts <= {0}:
        return True
    return len(counts) == 1 and all(rank.tuning_is_by_rank for rank in ranks) and not after_a_stall

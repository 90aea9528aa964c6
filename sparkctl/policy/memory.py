"""Who holds a node's memory, what a stop will free, and whether it has."""

import dataclasses
from collections.abc import Collection

from sparkctl.units import GIB, show_size
from sparkctl.wire.facts import Facts
from sparkctl.wire.memory import HIDDEN_PER_BYTE_KEPT_FREE, Memory, kho_is_on, pools_memory
from sparkctl.wire.ranks import Baseline

# Slab, page tables and watermarks move by a GiB or two on their own.
SLACK = 3 * GIB
# What the kernel of an idle Spark holds at the least.
KERNELS_OWN = 2 * GIB
# A loaded node has some GiB of page tables and pinned buffers that no process is charged for.
MIN_POOL = 5 * GIB
AFTER_A_GUARD_STOP = (
    "leave more memory free: raise `memory.reserve`, lower the memory fraction in `args`, or run less on that node; "
    "or, if the model is known to run well that low, lower `guard.act` in the profile, as in `guard: {act: 1GiB}`"
)


def unreleased_bytes(before: Baseline, facts: Facts) -> int:
    """Return how much of a stopped rank's memory is still missing, not counting what others have taken since."""
    if facts.memory is None:
        return 0
    missing = before.available - facts.memory.available
    if before.unowned is not None and (now := facts.unowned) is not None:
        missing = min(missing, now - before.unowned)
    return missing if missing > SLACK else 0


def held_by(facts: Facts, owners: Collection[str]) -> int:
    """Return the memory that these ranks or services hold, on the GPU and off it."""
    on_gpu = sum(process.memory or 0 for process in facts.gpu.processes or () if process.rank in owners)
    return on_gpu + sum(facts.rank_memory.get(owner, 0) for owner in owners)


def pooled(facts: Facts) -> int:
    """About how much freed memory the driver keeps. No file says, so it is what nobody else accounts for."""
    weighed = all(process.memory is not None for process in facts.gpu.processes or ())
    if not pools_memory(facts.driver) or not weighed or facts.unowned is None:
        return 0
    kept_free = (facts.system.min_free or 0) if facts.system else 0
    size = facts.unowned - KERNELS_OWN - int(kept_free * HIDDEN_PER_BYTE_KEPT_FREE)
    return size if size >= MIN_POOL else 0


def after_stopping(facts: Facts, leaving: Collection[str], due: Baseline | None = None) -> Memory | None:
    """The node's memory as it will be once these ranks are gone, and a launch has prepared the node.

    `due` is what the node has yet to return to after an earlier stop, which a launch waits for.
    """
    if facts.memory is None:
        return None
    ranks = [rank for rank in facts.ranks if rank.id in leaving]
    credit = held_by(facts, leaving)
    # What cannot be put down to a process, but was not in use before they started, will come back too.
    late = [unreleased_bytes(rank.baseline, facts) for rank in ranks if rank.baseline]
    if not pools_memory(facts.driver):
        late.append(unreleased_bytes(due, facts) if due else 0)
    elif facts.system and facts.system.root:
        late.append(pooled(facts))
    credit += max(late, default=0)
    return dataclasses.replace(
        facts.memory, available=min(facts.memory.total, facts.memory.available + credit)
    )


def expected_back(facts: Facts, owner: str) -> Baseline | None:
    """Return the memory that the node should have after a stop, by the newest measure that there is."""
    on_gpu = any(process.rank == owner and process.memory for process in facts.gpu.processes or ())
    if on_gpu and (memory := after_stopping(facts, [owner])):
        return Baseline(memory.available, facts.unowned)
    return next((rank.baseline for rank in facts.ranks if rank.id == owner), None)


def holders(facts: Facts, leaving: Collection[str] = ()) -> str:
    """Name the three processes that hold the most memory, on the GPU or off it."""
    on_gpu = facts.gpu.processes or ()
    sizes = {(one.pid, one.name): one.memory or 0 for one in on_gpu if one.rank not in leaving}
    for one in facts.system.consumers if facts.system else ():
        if all(process.pid != one.pid for process in on_gpu):
            sizes[one.pid, one.name] = one.memory
    largest = sorted(sizes.items(), key=lambda item: -item[1])[:3]
    return ", ".join(
        f"{name} (pid {pid}) holds {show_size(size)}" for (pid, name), size in largest if size >= GIB
    )


def picture(facts: Facts, memory: Memory) -> str:
    swapped = memory.swap_total - memory.swap_free
    swap = f"{show_size(swapped)} of swap in use" if memory.swap_total else "no swap"
    sizes = f"{show_size(memory.free)} free, {show_size(memory.cached)} of page cache, {swap}"
    return "; ".join(filter(None, [sizes, holders(facts)]))


def has_kho(facts: Facts) -> bool:
    """Whether the running kernel has lent its kexec handover area out as CMA pages."""
    if facts.memory and facts.memory.cma_free > facts.memory.cma_total:
        return True
    # The page cache can fill those pages, and then only the kernel's settings tell.
    kernels = (facts.system.kernels or ()) if facts.system else ()
    by_default = any(kernel.kho_by_default for kernel in kernels if kernel.version == facts.kernel)
    return facts.cmdline is not None and kho_is_on(facts.cmdline, by_default)

"""The state of a node's memory, apart from whether the profile fits: cache, swap, reserve and other killers."""

from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.policy.memory import picture
from sparkctl.units import GIB, MIB, show_size
from sparkctl.wire.facts import Facts
from sparkctl.wire.memory import HIDDEN_PER_BYTE_KEPT_FREE, Memory
from sparkctl.wire.system import System

LITTLE_FREE = 4 * GIB
MUCH_CACHE = 1 / 8


def check_pressure(inputs: CheckInput) -> Iterator[Result]:
    for node, facts, system in inputs.inspected():
        for message, remedy in _problems(node, facts, facts.memory, system) if facts.memory else ():
            yield Result(node, "warn", message, remedy)


def _problems(node: str, facts: Facts, memory: Memory, system: System) -> Iterator[tuple[str, str]]:
    for killer in system.oom_killers:
        message = (
            f"{killer} runs here, and may kill an engine as it finishes "
            "loading, before the memory guard can act"
        )
        yield message, f"run `sudo systemctl disable --now {killer}` on {node}"
    if memory.swap_total and memory.swap_free < memory.swap_total // 10:
        yield (
            f"swap is nearly used up: {picture(facts, memory)}",
            "see what holds the memory with `sparkctl top`, and stop it",
        )
    # With root, the launch itself drops the cache and compacts. While a model serves, both states are normal.
    if system.root or facts.gpu.processes != ():
        return
    as_root = f"run `sparkctl setup`, or run `sync; echo 3 | sudo tee /proc/sys/vm/drop_caches` on {node}"
    if memory.free < LITTLE_FREE and memory.cached > MUCH_CACHE * memory.total:
        yield (
            f"the page cache, which CUDA counts as used, has taken the free memory: {picture(facts, memory)}",
            as_root,
        )
    elif system.large_free_blocks == 0:
        yield (
            "the free memory is fragmented: no 2 MiB block is free, though nothing runs",
            f"run `echo 1 | sudo tee /proc/sys/vm/compact_memory` on {node}",
        )


def check_min_free(inputs: CheckInput) -> Iterator[Result]:
    for node, _, system in inputs.inspected():
        now, wanted = system.min_free, inputs.min_free
        if now is None:
            yield Result(node, "unknown", "vm.min_free_kbytes could not be read")
            continue
        reserve = f"the kernel holds back {now // MIB} MiB"
        if wanted is None or wanted // 1024 == now // 1024:
            cost = (
                f", which lowers the available memory by about {show_size(now * HIDDEN_PER_BYTE_KEPT_FREE)}"
                if now >= GIB // 2
                else ""
            )
            yield Result(node, "ok", reserve + cost)
        elif system.root:
            yield Result(node, "ok", f"{reserve}; the next launch sets {wanted // MIB} MiB")
        else:
            remedy = (
                f"run `sparkctl setup`, or run `sudo sysctl vm.min_free_kbytes={wanted // 1024}` on {node}"
            )
            yield Result(node, "warn", f"{reserve}, not the {wanted // MIB} MiB of `kernel_min_free`", remedy)

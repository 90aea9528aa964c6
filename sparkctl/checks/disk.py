"""Whether there is room for logs, kept builds and compiled kernels. A full disk looks like a hang."""

import re
from collections.abc import Iterator

from sparkctl.checks.input import CheckInput, Result
from sparkctl.plan.trials import cache_of
from sparkctl.units import GIB, MIB, show_size

# One container's log may take 128 MiB, and a first start compiles kernels by the GiB.
MIN_TO_START = 128 * MIB
COMFORTABLE = 5 * GIB


def check_disk(inputs: CheckInput) -> Iterator[Result]:
    for node, _, system in inputs.inspected():
        if not system.disks:
            yield Result(node, "unknown", "the free disk space could not be read")
        level = "fail" if any(node in group.nodes for group in inputs.starting) else "warn"
        for disk in system.disks:
            room = f"{show_size(disk.free)} free for {disk.folder}"
            remedy = f"`sparkctl disk --node {node}` shows what takes the space, and `sparkctl disk prune` frees some"
            if disk.read_only:
                remedy = (
                    "look for a disk error with `sparkctl preflight --only "
                    f"kernel-log`, then run `sudo reboot` on {node}"
                )
                yield Result(node, level, f"{disk.folder} is mounted read-only", remedy)
            elif disk.free < MIN_TO_START:
                yield Result(node, level, f"{room}: a rank could not write its log", remedy)
            elif disk.free < COMFORTABLE:
                yield Result(
                    node, "warn", f"{room}: a first start may fill the disk with compiled kernels", remedy
                )
            else:
                yield Result(node, "ok", room)


def check_room_for_shares(inputs: CheckInput) -> Iterator[Result]:
    """Flare's and llama.cpp's workers write their share to disk. Its size is a guess, so this only warns."""
    for placed, rank, node, facts in inputs.ranks(inputs.starting):
        folder, head = cache_of(placed, rank, facts.login), inputs.facts.get(placed.node_names[0])
        if not (folder and head and facts.system and (cache := facts.system.caches.get(folder))):
            continue
        model = inputs.model(placed, 0)
        # A folder of several GGUF models counts as one of their average size.
        ggufs = {re.sub(r"-\d{5}-of-\d{5}", "", file) for file in model.files if file.endswith(".gguf")}
        share = model.size // len(placed.nodes) // max(len(ggufs), 1)
        # Where each model has a folder of its own, the others' are of no use to this one.
        by_model = "/*/" in folder
        held = sum(size for path, size in cache.used.items() if not by_model or f"/{model.content}/" in path)
        if held < share and cache.free < share - held + COMFORTABLE:
            message = (
                f"{placed.name} will copy about {show_size(share - held)} of its model "
                f"to {folder.partition('/*/')[0]}, where {show_size(cache.free)} is free"
            )
            remedy = f"make room on {node}; `sparkctl disk --node {node}` shows what takes the space"
            yield Result(node, "warn", message, remedy)

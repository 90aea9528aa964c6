"""What a rank may be holding, as far as /proc and its folders can tell."""

import itertools
import os
from collections.abc import Iterator

from sparkctl.node import processes
from sparkctl.node.rankdir import RankDir
from sparkctl.wire.ranks import RankSpec

WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".ckpt", ".pt", ".pth", ".bin")
MAX_FOLDERS = 500


def at_most(rank: RankDir, table: list[processes.Process]) -> int | None:
    """The most that its end could free. None when there is no telling, as with any user of the GPU."""
    pids = rank.native_pids(table)
    if rank.spec().container or any(map(_may_use_gpu, pids)):
        return None
    return sum(processes.own_memory(pid, ("RssAnon", "RssShmem")) for pid in pids)


def _may_use_gpu(pid: int) -> bool:
    try:
        return any("/dev/nvidia" in os.readlink(entry) for entry in list(os.scandir(f"/proc/{pid}/fd")))
    except FileNotFoundError:
        # A descriptor was closed meanwhile, or the process has ended.
        return os.path.exists(f"/proc/{pid}")
    except OSError:
        return True


def weight_files(spec: RankSpec) -> Iterator[str]:
    """ComfyUI and batch jobs name no model, and keep theirs in `models` under their own folder."""
    yield from spec.weights
    if spec.cwd:
        for folder, _, names in itertools.islice(
            os.walk(f"{spec.cwd}/models", followlinks=True), MAX_FOLDERS
        ):
            yield from (f"{folder}/{name}" for name in names if name.endswith(WEIGHT_SUFFIXES))

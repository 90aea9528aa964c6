"""The folders in which a node keeps compiled kernels from one start to the next."""

from dataclasses import dataclass

from sparkctl.wire.request import Request

TUNING = "autotune"
"""The subfolder with vLLM's kernel tuning, which is kept on all of a group's ranks or on none."""


def caches_folder(state_dir: str) -> str:
    """It holds a folder for each build, and in that one for each way of running the build."""
    return f"{state_dir}/caches"


@dataclass(frozen=True)
class CacheState:
    is_empty: bool
    tuning_files: int = 0
    tuning_is_by_rank: bool = True
    """Every tuning file is one rank's own. Older builds write one on rank 0 alone."""


@dataclass(frozen=True)
class OpenCache(Request[CacheState]):
    folder: str
    image: str | None = None
    """It can remove what a container's root has left in an old cache."""
    empty: bool = False
    put_back: bool = True
    """What `empty` takes out is put back at the next start, unless this one becomes ready."""


@dataclass(frozen=True)
class ClearTuning(Request[bool]):
    folder: str

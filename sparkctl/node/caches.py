"""Keeps each build's compiled kernels, empties a cache that may be damaged, and removes those of old builds."""

import contextlib
import itertools
import os
import re
import shutil
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from sparkctl.node import host
from sparkctl.node.rankdir import uncleared
from sparkctl.wire.caches import TUNING, CacheState, ClearTuning, OpenCache, caches_folder

KEPT_OF_EACH_BUILD = 4
MAX_FILES_MEASURED = 100_000
REMOVAL_TIMEOUT = 600.0
TUNING_OF_ONE_RANK = re.compile(r"autotune_configs_dp\d+_rank\d+\.json")

_removing = threading.Lock()


def make(folder: str) -> None:
    """Make a cache folder that any user of a container can write to. The state folder keeps other users out."""
    for path in (Path(folder), Path(folder, TUNING)):
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o777)


def open_cache(request: OpenCache) -> CacheState:
    folder = Path(request.folder)
    # Another workload of the same build may be running from it.
    if request.folder not in _in_use():
        if _aside(folder).exists():
            _discard(folder)
            _aside(folder).rename(folder)
        if request.empty and request.put_back and folder.exists():
            folder.rename(_aside(folder))
        elif request.empty:
            _discard(folder)
    make(request.folder)
    folder.touch()
    newest_first = sorted(folder.parent.iterdir(), key=lambda other: -other.stat().st_mtime)
    _discard_unused([other for other in newest_first if not other.suffix][KEPT_OF_EACH_BUILD:])
    _remove_discarded(request.image)
    tuning = [file.name for file in _files(folder / TUNING) if file.suffix == ".json"]
    by_rank = all(map(TUNING_OF_ONE_RANK.fullmatch, tuning))
    return CacheState(next(_files(folder), None) is None, len(tuning), by_rank)


def clear_tuning(request: ClearTuning) -> bool:
    _discard(Path(request.folder, TUNING))
    make(request.folder)
    return True


def started_well(folder: str) -> None:
    """Discard the old cache, now that a start with an empty one has worked."""
    _discard(_aside(Path(folder)))
    _remove_discarded(None)


def prune(wanted: Collection[str]) -> None:
    for build in _root().glob("*"):
        if build.name not in wanted:
            _discard_unused([folder for folder in build.iterdir() if not folder.suffix])
            with contextlib.suppress(OSError):  # a rank still runs from it
                build.rmdir()
    _remove_discarded(None)


def size_of(folder: str) -> int:
    """Add up a cache's size. An empty file counts as a byte, so that each new one shows."""
    size = 0
    for file in itertools.islice(_files(Path(folder)), MAX_FILES_MEASURED):
        with contextlib.suppress(OSError):
            size += file.lstat().st_size + 1
    return size


def _root() -> Path:
    return Path(caches_folder(str(host.state_dir())))


def _discarded() -> Path:
    return host.state_dir() / "discarded"


def _aside(folder: Path) -> Path:
    return folder.with_suffix(".aside")


def _files(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _in_use() -> set[str | None]:
    return {rank.spec().cache for rank in uncleared()}


def _discard_unused(folders: Collection[Path]) -> None:
    for folder in folders:
        if str(folder) not in _in_use():
            _discard(folder)
            _discard(_aside(folder))


def _discard(folder: Path) -> None:
    """Move a folder aside. That takes no time, and works whoever owns the files inside."""
    if folder.exists():
        _discarded().mkdir(exist_ok=True)
        folder.rename(_discarded() / os.urandom(8).hex())


def _remove_discarded(image: str | None) -> None:
    def remove() -> None:
        with _removing:
            for folder in _discarded().glob("*"):
                shutil.rmtree(folder, ignore_errors=True)
                if image and folder.exists():
                    options = ["--user", "0", "-v", f"{_discarded()}:/discarded"]
                    host.remove_in(image, options, [f"/discarded/{folder.name}"], REMOVAL_TIMEOUT)

    if any(_discarded().glob("*")):
        threading.Thread(target=remove, daemon=True).start()


HANDLERS: dict[type, Callable[[Any], object]] = {OpenCache: open_cache, ClearTuning: clear_tuning}

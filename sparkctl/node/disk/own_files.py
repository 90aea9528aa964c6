"""The kept builds, kernel caches and logs in sparkctl's own folder on the node, and the builds that `sync` spread."""

import os
from collections.abc import Iterator, Sequence

from sparkctl.node import fetched, files, host
from sparkctl.node.disk.items import ASIDE, FileSystem, Item, is_within, names_in, short
from sparkctl.wire.caches import caches_folder
from sparkctl.wire.disk import BUILD, CACHE, LOG


def find(records: Sequence[fetched.Fetched], disk: FileSystem) -> list[Item]:
    state = disk.real(str(host.state_dir()))
    items = [*_kept_builds(state), *_caches(state), *_logs(state)]
    for place in (disk.place(record.where) for record in records if record.kind == "build"):
        folder, name = os.path.split(place)
        for path in (place, f"{folder}/{ASIDE}{name}"):
            if os.path.lexists(path) and not is_within(state, path):
                items.append(Item(BUILD, short(place), [path], aliases=[place]))
    for item in map(disk.measure, items):
        if item.kind == CACHE and "belongs to" in (item.obstacle or ""):
            item.obstacle = None  # a container's root wrote it, and a container can remove it
    return items


def _kept_builds(state: str) -> Iterator[Item]:
    for folder in names_in(f"{state}/builds"):
        path, content = f"{state}/builds/{folder}", folder.removeprefix(ASIDE)
        inside = names_in(path)
        # One that only notes an image's tag goes with the image, and `tmp...` is a copy that is being made.
        if inside != ["image"] and not folder.startswith("tmp"):
            program = inside[0] if len(inside) == 1 else "build"
            yield Item(BUILD, f"{program}@{content[:12]}", [path], is_ours=True, keys=[content])


def _caches(state: str) -> Iterator[Item]:
    for parent in (caches_folder(state), f"{state}/discarded"):
        for folder in names_in(parent):
            content = folder.removeprefix(ASIDE)
            yield Item(CACHE, f"kernels@{content[:12]}", [f"{parent}/{folder}"], is_ours=True, keys=[content])


def _logs(state: str) -> Iterator[Item]:
    """Yield the logs of each workload. The ranks' records stay, since they keep a late order from being obeyed."""
    by_workload: dict[str, list[str]] = {}
    for rank in names_in(f"{state}/ranks"):
        folder = f"{state}/ranks/{rank}"
        match files.read_json(f"{folder}/spec.json"):
            case {"labels": {"workload": str(workload)}} if _has_text(f"{folder}/log"):
                by_workload.setdefault(workload, []).append(f"{folder}/log")
    for workload, logs in by_workload.items():
        yield Item(LOG, workload, logs, is_ours=True, keys=[log_key(workload)])


def log_key(workload: str) -> str:
    return f"logs of {workload}"


def _has_text(log: str) -> bool:
    try:
        return os.lstat(log).st_size > 0
    except OSError:
        return False

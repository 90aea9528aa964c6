"""Tells what `sync` brought from what is the owner's, by the node's records. In doubt it is the owner's."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from sparkctl.node import fetched, files
from sparkctl.node.disk import images
from sparkctl.node.disk.items import ASIDE, FileSystem, Item
from sparkctl.node.weights.records import list_of_unfinished

Origins = dict[Item, list[fetched.Fetched]]


def note(items: Sequence[Item], records: Sequence[fetched.Fetched], disk: FileSystem) -> Origins:
    """Set `is_ours`, and return each item's records."""
    by_place = {disk.place(record.where): record for record in records if record.kind != "image"}
    origins = {}
    for item in items:
        if item.image_id:
            own = [record for record in records if record.image_id == item.image_id]
            names = {images.full_name(record.where) for record in own}
            is_ours = bool(own) and all(tag in names or tag.startswith(images.PRIVATE) for tag in item.tags)
        elif item.is_aside and not item.repository:
            before = (path.replace(ASIDE, "") for path in item.paths)
            own, is_ours = (
                [by_place[path] for path in before if path in by_place and not os.path.lexists(path)],
                True,
            )
        elif item.repository:
            found = by_place.get(item.paths[0].replace(ASIDE, "")) or _of_repository(item, items, by_place)
            own = [found] if found else []
            is_ours = found is not None and not _has_changed(item, found, disk)
        else:
            own = [by_place[path] for path in item.paths if path in by_place]
            is_ours = len(own) == len(item.paths) and not any(
                _has_changed(item, record, disk) for record in own
            )
        item.is_ours |= item.is_aside or (is_ours and not any(map(os.path.islink, item.paths[:1])))
        for record in own:
            item.note_use(record.at)
        origins[item] = own
    return origins


def _of_repository(
    item: Item, items: Sequence[Item], by_place: dict[str, fetched.Fetched]
) -> fetched.Fetched | None:
    """The record of a whole repository is of its first revision. A later one without a record is the owner's."""
    if (record := by_place.get(item.repository or "")) is None:
        return None
    unrecorded = [
        one
        for one in items
        if one.repository == item.repository and one.paths[0].replace(ASIDE, "") not in by_place
    ]
    is_later = record.whole_at is not None and not item.is_aside and _made(item) > record.whole_at
    return record if item is min(unrecorded, key=_made) and not is_later else None


def _own_entries(item: Item) -> dict[str, os.stat_result]:
    """Leave out a cache's blobs, and what merely loading a model writes: its refs, and Python's bytecode."""
    starts = tuple(f"{path}/" for path in (item.paths[:1] if item.repository else item.paths))
    return {
        path: status
        for path, status in item.entries.items()
        if f"{path}/".startswith(starts) and "/__pycache__" not in path
    }


def _made(item: Item) -> float:
    """Return when a revision's oldest link was made."""
    links = (one for one in _own_entries(item).values() if not stat.S_ISDIR(one.st_mode))
    return min((one.st_mtime for one in links), default=float("inf"))


def _has_changed(item: Item, record: fetched.Fetched, disk: FileSystem) -> bool:
    """A file that came or changed after the sync had ended may be the owner's own work."""
    if record.kind == "build":  # it is recorded when its files have come, with the times that they had
        return item.changed > record.at
    if (ended := record.whole_at) is None:
        return not _is_as_the_sync_left_it(item, record)
    # An editor writes through a revision's link, into the blob.
    if any(item.entries[blob].st_mtime > ended for blob in item.blobs & item.links & item.parts.keys()):
        return True
    return any(_is_newer(path, status, ended, disk) for path, status in _own_entries(item).items())


def _is_as_the_sync_left_it(item: Item, record: fetched.Fetched) -> bool:
    """A sync that never ended leaves a list of the files that it set out to write."""
    root = Path(item.paths[0])
    folder, model = (root.parent, Path(record.name)) if record.kind == "file" else (root, root)
    if not isinstance(listed := files.read_json(list_of_unfinished(folder, model)), dict):
        return False
    paths = (path for path, status in _own_entries(item).items() if not stat.S_ISDIR(status.st_mode))
    return all(path.removeprefix(f"{folder}/") in listed or "/.sparkctl-" in path for path in paths)


def _is_newer(path: str, status: os.stat_result, moment: float, disk: FileSystem) -> bool:
    """Tell whether something was written or moved here later. A new hard link or owner changes only its ctime."""
    if status.st_ctime <= moment:
        return False
    folder = disk.status(os.path.dirname(path))
    is_moved_here = folder is None or folder.st_mtime > moment
    if stat.S_ISDIR(status.st_mode):  # a new entry sets both times, and is judged by itself
        return is_moved_here and status.st_ctime != status.st_mtime
    return is_moved_here or status.st_mtime > moment

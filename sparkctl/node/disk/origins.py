"""Tells what `sync` brought from what is the owner's, by the node's records. In doubt it is the owner's."""

import os
from collections.abc import Sequence

from sparkctl.node import fetched
from sparkctl.node.disk import images
from sparkctl.node.disk.items import ASIDE, FileSystem, Item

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
            own = list(
                filter(
                    None,
                    [by_place.get(item.paths[0].replace(ASIDE, "")) or _of_repository(item, items, by_place)],
                )
            )
            is_ours = bool(own)
        else:
            own = [by_place[path] for path in item.paths if path in by_place]
            is_ours = len(own) == len(item.paths) and not any(_has_changed(item, record) for record in own)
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


def _made(item: Item) -> float:
    """Return when a revision's oldest link was made."""
    paths = (f"{folder}/{name}" for folder, _, names in os.walk(item.paths[0]) for name in names)
    return min((os.lstat(path).st_mtime for path in paths), default=float("inf"))


def _has_changed(item: Item, record: fetched.Fetched) -> bool:
    """A file that came or changed after the sync had ended may be the owner's own work."""
    if record.kind == "build":  # it is recorded when its files have come, with the times that they had
        return item.changed > record.at
    if (ended := record.whole_at) is None:
        return False
    try:
        # A new hard link or owner changes only the first of these times.
        return any(
            os.lstat(path).st_ctime > ended
            and max(os.lstat(one).st_mtime for one in (path, os.path.dirname(path))) > ended
            for path in item.parts
            if "/__pycache__/" not in path
        )
    except OSError:
        return True

"""Removes items, so that each is at every moment either whole under its name or gone from it.

An item is first renamed, which needs no free block. If a process turns out to have begun using it, it gets its name
back. What a removal that was cut short leaves is listed as partly removed, and the next one finishes it.
"""

import contextlib
import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace

from sparkctl.node import caches, fetched, files, host, ranks
from sparkctl.node.disk import hub_cache, images, running
from sparkctl.node.disk.inventory import Survey, disks
from sparkctl.node.disk.items import ASIDE, Item, is_real_folder
from sparkctl.wire.disk import CACHE, IMAGE, LOG, Removal, Remove

CHANGED = "it has changed or gone since the plan was made"


def remove(request: Remove) -> Removal:
    with files.locked(host.state_dir() / "prune.lock"):
        survey = Survey(request.uses)
        by_id = {item.id: item for item in survey.items}
        chosen = {by_id[id]: id for id in request.ids if id in by_id}
        work = Work(survey, list(chosen))
        work.run()
    left = {id: CHANGED for id in request.ids if id not in by_id}
    return Removal(left | {chosen[item]: why for item, why in work.left.items()}, disks(survey.items))


class Work:
    def __init__(self, survey: Survey, chosen: Sequence[Item]) -> None:
        self._survey, self._chosen = survey, chosen
        self._renamed: dict[Item, list[str]] = {}
        self.left = {
            item: f"{item.needed_by[0]} needs it" if item.needed_by else item.obstacle or ""
            for item in chosen
            if item.needed_by or item.obstacle
        }

    @property
    def _going(self) -> list[Item]:
        return [item for item in self._chosen if item not in self.left]

    def run(self) -> None:
        # Earlier leftovers go first, since they may have the names that are needed now.
        self._delete_each([item for item in self._going if item.is_aside])
        rest = [item for item in self._going if not item.is_aside]
        # An agent that loses its controller waits for this lock, so it renames all of an item or none of it.
        with ranks.no_start_under_way():
            for item in (item for item in rest if item.kind not in (IMAGE, LOG)):
                try:
                    self._set_aside(item)
                except OSError as error:
                    self._put_back(item, f"cannot rename {error.filename}: {error.strerror}")
            self._spare_what_came_into_use()
        # Images go last, since one may be needed to remove what a container's root wrote.
        self._delete_each(
            sorted((item for item in rest if item not in self.left), key=lambda one: one.kind == IMAGE)
        )

    def _set_aside(self, item: Item) -> None:
        self._renamed[item] = []
        for path in item.paths[:1] if item.repository else item.paths:
            os.rename(path, _aside(path))
            self._renamed[item].append(path)

    def _put_back(self, item: Item, why: str) -> None:
        self.left[item] = why
        for path in self._renamed.pop(item, ()):
            with contextlib.suppress(OSError):
                os.rename(_aside(path), path)

    def _spare_what_came_into_use(self) -> None:
        for use in running.of_syncs():
            for item in (item for item in self._going if not item.is_aside):
                self._put_back(item, f"{use.by} needs it")
        for use in (*running.of_ranks(), *running.of_processes()):
            as_before = replace(use, paths=tuple(path.replace(ASIDE, "") for path in use.paths))
            for item in self._survey.needs.of(as_before).intersection(self._going) if use.holds else ():
                if not item.is_aside:
                    self._put_back(item, f"{use.by} needs it")

    def _delete_each(self, items: Sequence[Item]) -> None:
        for item in items:
            try:
                self._delete(item)
            except host.NodeError as error:
                self.left[item] = str(error)
            except OSError as error:
                self.left[item] = f"cannot remove {error.filename}: {error.strerror}"
            else:
                self._survey.items.remove(item)

    def _delete(self, item: Item) -> None:
        paths = [_aside(path) if path in self._renamed.get(item, ()) else path for path in item.paths]
        if item.kind == IMAGE:
            images.remove(item)
        elif item.kind == LOG:
            for path in paths:
                with contextlib.suppress(FileNotFoundError):
                    os.close(os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW))
        elif item.kind == CACHE:
            self._delete_cache(paths[0])
        elif item.repository:
            self._delete_revision(item, item.repository, paths)
        else:
            for path in reversed(paths):
                _delete_path(path)
        self._forget(item)

    def _forget(self, item: Item) -> None:
        for record in self._survey.origins[item]:
            fetched.forget(record.kind, record.where)

    def _delete_revision(self, item: Item, repository: str, paths: list[str]) -> None:
        """Its folder of links goes last, since that is what says which blobs were its own."""
        others = [one for one in self._survey.items if one.repository and one is not item]
        is_last = not any(one.repository == repository for one in others)
        if not is_last:  # a record that outlived its revision would be taken for another's
            self._forget(item)
        for path in paths[1:]:
            _delete_path(path)
        for blob in sorted(item.blobs.difference(*(one.blobs for one in others))):
            if hub_cache.is_shared_blob(blob, repository):
                hub_cache.remove_shared_blob(blob, repository)
            else:
                _delete_path(blob)
        _delete_path(paths[0])
        if item.revisions and is_last:
            # Only empty folders go, in case a download has just begun there.
            for folder, _, _ in os.walk(repository, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)

    def _delete_cache(self, path: str) -> None:
        with contextlib.suppress(PermissionError):
            _delete_path(path)
        ours = (one for one in self._survey.items if any(tag.startswith(images.PRIVATE) for tag in one.tags))
        if os.path.lexists(path) and (image := next((one.image_id for one in ours), None)):
            folder, name = os.path.split(path)
            host.remove_in(
                image, ["--user", "0", "-v", f"{folder}:/caches"], [f"/caches/{name}"], caches.REMOVAL_TIMEOUT
            )
        if os.path.lexists(path):
            raise host.NodeError(
                f"a container's root owns some of it; there, run `sudo rm -rf {shlex.quote(path)}`"
            )


def _aside(path: str) -> str:
    folder, name = os.path.split(path)
    return f"{folder}/{ASIDE}{name}"


def _delete_path(path: str) -> None:
    """Remove a file, a link or a folder. `rmtree` removes a link, and never what it leads to."""
    with contextlib.suppress(FileNotFoundError):
        if is_real_folder(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)

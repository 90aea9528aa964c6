"""Works out which items each profile, release, process or container needs."""

import collections
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from sparkctl.node import host
from sparkctl.node.disk import hub_cache, images, weights
from sparkctl.node.disk.items import FileSystem, Item, and_above, is_within
from sparkctl.node.weights import layout, records
from sparkctl.wire.artifacts import ArtifactQuery, private_tag
from sparkctl.wire.disk import BUILD, WEIGHTS, Use

# The fewest digits that stand for a commit.
SHORTEST_COMMIT = 7


class Needs:
    def __init__(self, items: Sequence[Item], disk: FileSystem) -> None:
        self._items, self._disk = items, disk
        self._at: dict[str, list[Item]] = collections.defaultdict(list)
        self._by_blob: dict[str, list[Item]] = collections.defaultdict(list)
        self._libraries: dict[str, list[Item]] = collections.defaultdict(list)
        self._by_key: dict[str, list[Item]] = collections.defaultdict(list)
        self._by_model: dict[str, list[Item]] = collections.defaultdict(list)
        self._by_repository: dict[str, list[Item]] = collections.defaultdict(list)
        self._models: dict[ArtifactQuery, set[Item]] = {}
        self._paths: dict[str, set[Item]] = {}
        for item in items:
            for place in item.paths:
                self._at[place].append(item)
            for blob in item.blobs:
                self._by_blob[blob].append(item)
            if item.kind == BUILD and not item.keys and not os.path.isdir(item.paths[0]):
                self._libraries[os.path.dirname(item.paths[0])].append(item)
            for key in item.keys:
                self._by_key[key].append(item)
            if item.repository and not item.is_aside:
                self._by_model[hub_cache.id_of(item.repository).lower()].append(item)
                self._by_repository[item.repository].append(item)

    def note(self, uses: Iterable[Use]) -> None:
        """Fill in each item's `needed_by`, and when it was last used."""
        for use in sorted(uses, key=lambda use: use.is_unknown):
            if use.is_unknown:
                found = {item for item in self._items if not item.needed_by and not item.is_aside}
            else:
                found = self.of(use)
            for item in found:
                if use.holds and use.by not in item.needed_by:
                    item.needed_by.append(use.by)
                if use.idle is not None:
                    item.note_use(time.time() - use.idle)

    def note_links(self) -> None:
        """Let each item hold those that its links lead into, for as long as it is there itself."""
        for item in self._items:
            foreign = (link for link in item.links - item.blobs if not is_within(link, item.paths[0]))
            held = {other for link in foreign for other in self._containing([link])}
            for other in () if item.is_aside else held - {item}:
                other.needed_by.append(f"{item.name}, which links to it")
                other.note_use(item.used)

    def of(self, use: Use) -> set[Item]:
        found = {item for need in use.models for item in self._of_model(need)}
        found.update(*(self._of_path(path) for path in use.paths if path not in use.folders))
        found |= self._of_words(use)
        # That one of its folders is a model says nothing of what it loads from the others.
        if not any(item.kind == WEIGHTS for item in found):
            found.update(
                item for folder in use.folders for item in self._inside(folder) if item.kind == WEIGHTS
            )
        found.update(*map(self._of_path, use.paths))
        for build in use.builds:
            for key in (
                build,
                private_tag(build),
                images.full_name(build),
                build.removeprefix("sha256:")[:12],
            ):
                found.update(self._by_key.get(key, ()))
        return found

    def _of_path(self, path: str) -> set[Item]:
        if path not in self._paths:
            trail = self._disk.trail(path)
            # `sync` spreads a program together with the libraries beside it.
            beside = (item for place in trail for item in self._libraries.get(place.rpartition("/")[0], ()))
            self._paths[path] = {*self._containing(trail), *beside, *self._by_repository.get(trail[-1], ())}
        return self._paths[path]

    def _containing(self, trail: Sequence[str]) -> set[Item]:
        """A blob that is reached through one revision says nothing of the others that have it."""
        found = {item for place in trail for folder in and_above(place) for item in self._at.get(folder, ())}
        if any(item.repository for item in found):
            return found
        return found | {item for place in trail for item in self._by_blob.get(place, ())}

    def _inside(self, folder: str) -> set[Item]:
        real = self._disk.real(folder)
        return {
            item
            for item in self._items
            if item.paths and is_within(item.paths[0], real) and not item.is_aside
        }

    def _of_model(self, need: ArtifactQuery) -> set[Item]:
        if need not in self._models:
            path = _snapshot(need) if need.kind == "hub-model" else layout.root_of(need)
            found = self._containing(self._disk.trail(str(path))) | self._inside(str(path))
            if second := weights.second_folder(str(path)):
                place = need.on_node(second)
                found |= self._containing(self._disk.trail(place)) | self._inside(place)
            self._models[need] = found
        return self._models[need]

    def _of_words(self, use: Use) -> set[Item]:
        """A word that is a model's id needs all its revisions, and one that is a revision needs that of its model."""
        found: set[Item] = set()
        cache = use.cache and self._disk.real(use.cache)
        for word in use.words:
            named = self._by_model.get(word.partition("@")[0].lower(), ())
            found.update(item for item in named if not cache or is_within(item.paths[0], cache))
        models = (need.name.partition("@")[0].lower() for need in use.models if need.kind == "hub-model")
        for item in (item for model in models for item in self._by_model.get(model, ()) if item.revisions):
            commits = (word for word in use.words if len(word) >= SHORTEST_COMMIT)
            if set(use.words) & set(item.revisions) or any(map(item.revisions[0].startswith, commits)):
                found.add(item)
        return found


def _snapshot(need: ArtifactQuery) -> Path:
    """Return the revision that a launch would load. Where none would load, as during a download, all are needed."""
    root, revision = layout.root_of(need), need.name.partition("@")[2]
    try:
        return root / "snapshots" / layout.commit_of(need)
    except (host.NodeError, OSError):
        return root / "snapshots" / revision if records.DIGEST.fullmatch(revision) else root

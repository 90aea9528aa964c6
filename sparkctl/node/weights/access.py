"""Finds the file or folder that keeps the node's user from using a model."""

import os
import pwd
from collections.abc import Iterable
from pathlib import Path

from sparkctl.node.weights import records
from sparkctl.node.weights.layout import Model
from sparkctl.wire.artifacts import Denied, Flaw


def blame(path: Path, root: Path) -> Denied:
    """Name the deepest part of `path` that can be seen, which is the one in the way, and its owner."""
    path, root = Path(os.path.realpath(path)), Path(os.path.realpath(root))
    culprit = next(part for part in (path, *path.parents) if os.path.lexists(part))
    uid = culprit.lstat().st_uid
    try:
        owner = pwd.getpwuid(uid).pw_name
    except KeyError:
        owner = f"uid {uid}"
    return Denied(str(culprit), owner, str(root if culprit.is_relative_to(root) else culprit))


def unreadable_in(model: Model, flaws: Iterable[Flaw]) -> Denied | None:
    return next((blame(model.folder / f.file, model.root) for f in flaws if f.state == "unreadable"), None)


def in_the_way_of_downloads(model: Model) -> Denied | None:
    cache = model.root.parent
    if not model.commit or not os.access(cache, os.W_OK):  # a cache that is only for reading is fine
        return None
    locks, manifest = cache / ".locks" / model.root.name, records.tree_of(model)
    for path, mode in ((locks.parent, os.W_OK), (locks, os.W_OK), (manifest, os.R_OK)):
        if os.path.exists(path) and not os.access(path, mode):
            return blame(path, cache)
    return None

"""The models in a Hugging Face cache, one item for each revision.

A revision's files are links to `blobs/` in its repository, which its other revisions share. Since huggingface_hub 2,
such a blob may be a link in turn, to the cache's own `blobs/XX/HASH`, which other repositories share.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from sparkctl.node import files, host
from sparkctl.node.disk.items import ASIDE, FileSystem, Item, is_real_folder, names_in
from sparkctl.wire.disk import WEIGHTS

PREFIX = "models--"
SHARED_BLOB = re.compile(r"blobs/[0-9a-f]{2}/[0-9a-f]{64}")


def cache_in(env: Mapping[str, str]) -> str:
    """Return the cache of a process with these variables, as huggingface_hub's constants.py works it out."""
    home = env.get("HOME") or str(Path.home())
    base = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or f'{home}/.cache'}/huggingface"
    cache = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{base}/hub"
    return home + cache[1:] if cache.startswith("~/") else cache


def id_of(repository: str) -> str:
    return os.path.basename(repository).removeprefix(ASIDE).removeprefix(PREFIX).replace("--", "/")


def items_in(cache: str, disk: FileSystem) -> Iterator[Item]:
    for name in names_in(cache):
        if name.removeprefix(ASIDE).startswith(PREFIX):
            yield from _revisions(f"{cache}/{name}", disk)


def _revisions(repository: str, disk: FileSystem) -> list[Item]:
    model, snapshots = id_of(repository), f"{repository}/snapshots"
    # Where a part of it is a link to elsewhere, only the repository as a whole is safe to remove.
    is_plain = is_real_folder(repository) and not any(
        os.path.islink(f"{repository}/{part}")
        for part in ("snapshots", "blobs", "refs", "trees", ".no_exist")
    )
    commits = [name for name in names_in(snapshots) if is_plain and name.removeprefix(ASIDE)[:1] != "."]
    refs = _refs(repository) if commits else {}
    items = []
    for folder in commits:
        commit = folder.removeprefix(ASIDE)
        own = {path: name for path, (name, target) in refs.items() if target == commit}
        paths = [f"{snapshots}/{folder}"]
        if commit == folder or commit not in commits:  # else it has been downloaded again
            paths += [*own, f"{repository}/trees/{commit}.json", f"{repository}/.no_exist/{commit}"]
        item = Item(WEIGHTS, f"{model}@{commit[:12]}" if commits[1:] else model, paths)
        item.revisions = [commit, *own.values()]
        items.append(item)
    items = items or [Item(WEIGHTS, model, [repository])]
    for item in items:
        item.repository = repository
        item.aliases = [model, repository, *(f"{model}@{one}" for one in item.revisions)]
        item.aliases += [f"{model}@{commit[:12]}" for commit in item.revisions[:1]]
        disk.measure(item)
        for folder in (
            os.path.dirname(repository),
            *([repository, f"{repository}/blobs"] if commits else ()),
        ):
            disk.require_writable(item, folder)
    _add_blobs(repository, items, disk, with_own=bool(commits))
    return items


def _refs(repository: str) -> dict[str, tuple[str, str | None]]:
    """Return each ref's name and commit, by its path."""
    paths = (f"{folder}/{name}" for folder, _, names in os.walk(f"{repository}/refs") for name in names)
    return {path: (path.removeprefix(f"{repository}/refs/"), host.read(path)) for path in paths}


def _add_blobs(repository: str, items: list[Item], disk: FileSystem, *, with_own: bool) -> None:
    """Give each revision its blobs. One that none links to, such as half a download, belongs to them all."""
    own = {f"{repository}/blobs/{name}" for name in names_in(f"{repository}/blobs")} if with_own else set()
    unlinked = own.difference(*(item.links for item in items))
    inside = len(os.path.dirname(repository)) + 1
    for item in items:
        item.blobs = (own & item.links) | unlinked
        for blob in item.blobs:
            disk.add_file(item, blob)
        ends = (path for path in item.links if path[:inside] == repository[:inside])
        for blob in [path for path in ends if SHARED_BLOB.fullmatch(path, inside)]:
            item.blobs.add(blob)
            disk.add_file(item, blob)


def is_shared_blob(path: str, repository: str) -> bool:
    return path.startswith(f"{os.path.dirname(repository)}/blobs/")


def remove_shared_blob(blob: str, repository: str) -> None:
    """Remove a blob of the whole cache, unless another repository links to it, such as a data set's.

    The Hub's client lists those links in `BLOB.refs`, and adds to them under `BLOB.lock` (utils/_shared_blobs.py).
    Where the list is missing, the blob stays, as it does with that client.
    """
    cache = os.path.dirname(repository)
    if os.path.islink(f"{blob}.lock") or not os.path.lexists(blob):
        return
    with files.locked(f"{blob}.lock"):
        if (listed := host.read(f"{blob}.refs")) is None:
            return
        links = (f"{cache}/{line}" for line in listed.splitlines())
        if not any(os.path.realpath(link) == blob for link in links if not link.startswith(f"{repository}/")):
            os.unlink(blob)
            with contextlib.suppress(OSError):
                os.unlink(f"{blob}.refs")

"""Where a model's files go on this node, and whether there is room for them."""

import contextlib
import dataclasses
import errno
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sparkctl.node import fetched, files, host
from sparkctl.node.weights import access, layout, records, structure
from sparkctl.wire.artifacts import WEIGHTS
from sparkctl.wire.weights import Announce, File, MeasureRoom, ModelDestination, Room


class Destination(NamedTuple):
    seen: Path
    """The name that an engine opens."""
    stored: Path
    """The same, or the blob that it links to."""
    part: Path
    """Hidden, and named for its content, so that only the same file is ever resumed."""


def folder_of(target: ModelDestination) -> Path:
    root = layout.root_of(target.need)
    if target.commit:
        return root / "snapshots" / target.commit
    return root if target.is_folder else root.parent


def destination_of(target: ModelDestination, file: File) -> Destination:
    digest = file.digests[0]
    if not layout.is_inside(file.name) or not records.DIGEST.fullmatch(digest):
        raise host.NodeError(f"{file.name!r} is not a valid name for a file of a model")
    seen = folder_of(target) / file.name
    if target.commit:
        stored = layout.root_of(target.need) / "blobs" / digest
    else:
        # What a link leads to may be another model's too, so only the blob of this very content is repaired.
        blob = records.blob_behind(seen)
        stored = blob if blob and blob.name == digest else seen
    label = zlib.crc32(os.fsencode(file.name))
    return Destination(seen, stored, stored.with_name(f".sparkctl-{label:08x}-{digest[:16]}.part"))


def seems_there(target: ModelDestination, file: File, place: Destination) -> bool:
    """Return True if a file of the right size is there: another revision's blob, or one on a shared disk."""
    return file.name not in target.bad and place.stored.is_file() and place.stored.stat().st_size == file.size


def measure_room(request: MeasureRoom) -> Room:
    target, needed = request.target, 0
    places = [destination_of(target, file) for file in request.files]
    folders = {path.parent for place in places for path in place}
    if target.commit:
        folders.add(layout.ref_of(target.need).parent)
    for taken in (place.seen for place in places if place.seen.is_dir()):
        raise host.NodeError(f"{taken} is a folder, where a file belongs; move it away")
    if denied := next((path for path in sorted(map(nearest, folders)) if not _is_writable(path)), None):
        return Room(str(denied), 0, 0, 0, access.blame(denied, layout.root_of(target.need)))
    for file, place in zip(request.files, places, strict=True):
        needed += 0 if seems_there(target, file, place) else max(0, file.size - layout.size_of(place.part))
    return room_at(places[0].stored.parent, needed)


def room_at(folder: Path, needed: int) -> Room:
    there = nearest(folder)
    return Room(str(folder), there.stat().st_dev, needed, shutil.disk_usage(there).free)


def nearest(path: Path) -> Path:
    return next(part for part in (path, *path.parents) if os.path.lexists(part))


def _is_writable(folder: Path) -> bool:
    if not folder.is_dir():
        raise host.NodeError(f"{folder} is not a folder; move it away, or mount the disk that it links to")
    if os.statvfs(folder).f_flag & os.ST_RDONLY:
        raise host.NodeError(f"{folder} is mounted read-only; repair it where it is kept")
    return os.access(folder, os.W_OK | os.X_OK)


@contextlib.contextmanager
def writing(target: ModelDestination) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise host.NodeError(f"the disk is full at {folder_of(target)}") from error
        raise


def announce(request: Announce) -> bool:
    target, folder = request.target, folder_of(request.target)
    unfinished = records.list_of_unfinished(folder, folder if target.is_folder else Path(target.need.name))
    with writing(target):
        if not request.files:
            _set_ref(target)
            unfinished.unlink(missing_ok=True)
            if target.is_folder:
                (folder / records.ADDITIONS).unlink(missing_ok=True)
            root = layout.root_of(target.need)
            with contextlib.suppress(OSError):
                fetched.note_whole(
                    [str(folder), *(str(root.parent / name) for name in layout.splits_of(root.name))]
                )
            return True
        # The home may be full and the model's disk not. The model then counts as the owner's.
        with contextlib.suppress(OSError):
            _record_what_is_new(request)
        if target.is_folder and _only_adds_to_a_whole_model(request):
            names = records.additions(folder).union(file.name for file in request.files)
            files.write_json(folder / records.ADDITIONS, sorted(names))
        elif target.is_folder or len(request.files) > 1:  # a lone file is replaced in one step
            folder.mkdir(parents=True, exist_ok=True)
            files.write_json(unfinished, {file.name: file.digests[0] for file in request.files})
    return True


def _only_adds_to_a_whole_model(request: Announce) -> bool:
    """Such a model must stay fit to launch, or a crash during the sync could not be recovered from."""
    need, commit = request.target.need, request.target.commit
    if commit:
        need = dataclasses.replace(need, name=f"{need.name.partition('@')[0]}@{commit}")
    try:
        model = records.before_additions(layout.locate(need))
    except layout.Absent:
        return False
    return (
        any(name.endswith(WEIGHTS) for name in model.names)
        and not any(file.name in model.names for file in request.files)
        and not structure.reason_not_to_load(model, structure.flaws_of(model))
    )


def _record_what_is_new(request: Announce) -> None:
    target, folder = request.target, folder_of(request.target)
    if not target.is_folder:
        names = layout.splits_of(Path(target.need.name).name)
        if not any(os.path.lexists(folder / name) for name in names):
            for name in names:
                fetched.record("file", str(folder / name), target.need.name)
    elif new := next(filter(_is_empty, (layout.root_of(target.need), folder)), None):
        fetched.record("model", str(new), target.need.name)


def _is_empty(folder: Path) -> bool:
    return not folder.exists() or not os.listdir(folder)


def _set_ref(target: ModelDestination) -> None:
    revision = target.need.name.partition("@")[2]
    if target.commit and not (revision and target.commit.startswith(revision)):
        write_text(layout.ref_of(target.need), target.commit)


def write_text(path: Path, text: str) -> None:
    if host.read(path) != text.strip():
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(path, text.encode())

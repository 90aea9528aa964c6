"""Writes a file aside, and gives it its name only when it is whole, right and on the disk."""

import base64
import contextlib
import functools
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from sparkctl.node import files, host
from sparkctl.node.weights import destination, layout, records, streams, tunnel
from sparkctl.node.weights.destination import Destination, destination_of
from sparkctl.node.weights.writer import Writer
from sparkctl.wire.artifacts import WEIGHTS
from sparkctl.wire.weights import Append, Fetch, File, ModelDestination, Upload, Written

# A config or a template that differs may be the owner's own edit.
MAX_KEPT_BYTES = 16 * 2**20


class WrongContent(host.NodeError):
    pass


class Incoming:
    def __init__(self, target: ModelDestination, file: File) -> None:
        self.target, self.file, self.place = target, file, destination_of(target, file)
        self._descriptor, self._received = _take(self.place.part), 0
        self._hasher = streams.hasher(file.digests[0], file.size)
        try:
            if layout.size_of(self.place.part) > file.size:
                os.ftruncate(self._descriptor, 0)
            streams.feed(self.place.part, self._hasher)
            self._writer = Writer(self._descriptor, self._hasher)
        except OSError:
            os.close(self._descriptor)
            raise
        self.offset = os.lseek(self._descriptor, 0, os.SEEK_END)

    def write(self, data: streams.Chunk) -> None:
        if self.offset + len(data) > self.file.size:
            raise WrongContent("more bytes arrived than the file should have")
        self._writer.write(data)
        self.offset += len(data)
        self._received += len(data)
        streams.tally(len(data))

    def finish(self) -> Written:
        self._writer.flush()
        if self._hasher.hexdigest() != self.file.digests[0]:
            raise WrongContent("what arrived does not match its hash")
        os.fchmod(self._descriptor, self.file.mode | 0o600)
        if self.file.modified is not None:
            os.utime(self._descriptor, (self.file.modified, self.file.modified))
        kept = _keep_the_old(self.target, self.file, self.place.seen)
        self.place.part.replace(self.place.stored)
        _settle(self.target, self.file, self.place)
        return Written(self._received, kept)

    def close(self) -> None:
        self._writer.close()
        os.close(self._descriptor)


def _take(part: Path) -> int:
    part.parent.mkdir(parents=True, exist_ok=True)
    if (descriptor := files.lock(part, wait=False)) is not None:
        # Its last holder may have given it its final name between our opening and our locking it.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), part.lstat()):
                return descriptor
        os.close(descriptor)
    raise host.NodeError("another sync is writing it")


def _adopt(target: ModelDestination, file: File) -> Written | None:
    """Take over a file that is there already. It takes no lock, since nodes that share a disk all find it."""
    place, hasher = destination_of(target, file), streams.hasher(file.digests[0], file.size)
    if not destination.seems_there(target, file, place):
        return None
    streams.feed(place.stored, hasher)
    if hasher.hexdigest() != file.digests[0]:
        return None
    kept = None if _leads_to(place.seen, place.stored) else _keep_the_old(target, file, place.seen)
    _settle(target, file, place)
    return Written(0, kept)


def _keep_the_old(target: ModelDestination, file: File, old: Path) -> str | None:
    is_small = not old.name.endswith(WEIGHTS) and 0 < layout.size_of(old) <= MAX_KEPT_BYTES
    # A file that the plan does not know was saved while the sync ran, which can take hours.
    may_be_the_owners = file.name in target.doubtful or file.name not in target.bad
    if not old.is_file() or not (is_small or (may_be_the_owners and not old.is_symlink())):
        return None
    names = (f".{old.name}.before-sync{f'-{number}' * (number > 1)}" for number in itertools.count(1))
    aside = next(path for path in map(old.with_name, names) if not os.path.lexists(path))
    return str(shutil.copyfile(old, aside) if is_small else old.rename(aside))


def _settle(target: ModelDestination, file: File, place: Destination) -> None:
    note = records.download_note(destination.folder_of(target), file.name)
    if target.commit:
        _link(place.seen, place.stored)
    elif file.note:
        destination.write_text(note, f"{file.note}\n")
    else:
        note.unlink(missing_ok=True)
    for stale in place.part.parent.glob(f"{place.part.name.rpartition('-')[0]}-*.part"):
        stale.unlink(missing_ok=True)


def _leads_to(seen: Path, stored: Path) -> bool:
    return os.path.realpath(seen) == os.path.realpath(stored)


def _link(seen: Path, blob: Path) -> None:
    if _leads_to(seen, blob):
        return
    seen.parent.mkdir(parents=True, exist_ok=True)
    aside = seen.with_name(f".{seen.name}.link")
    aside.unlink(missing_ok=True)
    aside.symlink_to(os.path.relpath(blob, seen.parent))
    aside.replace(seen)


@contextlib.contextmanager
def _explained(target: ModelDestination, file: File) -> Iterator[None]:
    try:
        with destination.writing(target):
            yield
    except WrongContent:
        destination_of(target, file).part.unlink(missing_ok=True)
        raise


def write_file(
    target: ModelDestination, file: File, read: Callable[[int], Iterable[streams.Chunk]]
) -> Written:
    """`read` gives the file's content from an offset on."""
    if there := _adopt(target, file):
        return there
    with _explained(target, file), contextlib.closing(Incoming(target, file)) as incoming:
        if incoming.offset < file.size:
            for chunk in read(incoming.offset):
                incoming.write(chunk)
        return incoming.finish()


def fetch(request: Fetch) -> Written:
    read = functools.partial(tunnel.download, request.peer, "file", request.path)
    return write_file(request.target, request.file, read)


_uploads: dict[tuple[ModelDestination, File], Incoming] = {}


def append(request: Append) -> Upload:
    key = request.target, request.file
    if key not in _uploads and (there := _adopt(*key)):
        return Upload(request.file.size, there)
    with _explained(*key), contextlib.ExitStack() as ending:
        incoming = _uploads.pop(key, None) or Incoming(*key)
        ending.callback(incoming.close)
        if request.data:
            incoming.write(base64.b64decode(request.data))
        if incoming.offset == request.file.size:
            return Upload(incoming.offset, incoming.finish())
        ending.pop_all()
        _uploads[key] = incoming
        return Upload(incoming.offset)

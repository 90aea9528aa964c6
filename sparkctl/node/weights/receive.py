"""Writes a file aside, and gives it its name only when it is whole, right and on the disk."""

import base64
import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from sparkctl.node import files, host
from sparkctl.node.weights import layout, records, streams, tunnel
from sparkctl.node.weights.destination import destination_of, folder_of, seems_there, write_text
from sparkctl.node.weights.structure import WEIGHTS
from sparkctl.wire.weights import Append, Fetch, File, Target, Upload, Written

# A config or a template that differs may be the owner's own edit.
KEPT_UP_TO = 16 * 2**20


class WrongContent(host.NodeError):
    pass


class Incoming:
    def __init__(self, target: Target, file: File) -> None:
        self.target, self.file, self.place = target, file, destination_of(target, file)
        self.place.part.parent.mkdir(parents=True, exist_ok=True)
        if (descriptor := files.lock(self.place.part, wait=False)) is None:
            raise host.NodeError("another sync is writing it")
        self._descriptor, self._received = descriptor, 0
        self._hasher = streams.hasher(file.digests[0], file.size)
        self._is_there = seems_there(target, file, self.place) and self._is_right(self.place.stored)
        if self._is_there or layout.size_of(self.place.part) > file.size:
            os.ftruncate(descriptor, 0)
        streams.feed(self.place.part, self._hasher)
        self.offset = file.size if self._is_there else os.lseek(descriptor, 0, os.SEEK_END)

    def write(self, data: bytes) -> None:
        if self.offset + len(data) > self.file.size:
            raise WrongContent("more of it came than it should have")
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]
        self._hasher.update(data)
        self.offset += len(data)
        self._received += len(data)
        streams.tally(len(data))
        if self.offset % streams.WINDOW < len(data):
            self._write_out()

    def finish(self) -> Written:
        seen, stored, part = self.place
        if not self._is_there and self._hasher.hexdigest() != self.file.digests[0]:
            raise WrongContent("what arrived does not match its hash")
        kept = None if self._is_there else self._keep_the_old()
        if not self._is_there:
            os.fchmod(self._descriptor, self.file.mode | 0o600)
            if self.file.modified is not None:
                os.utime(self._descriptor, (self.file.modified, self.file.modified))
            self._write_out()
            part.replace(stored)
        if self.target.commit:
            _link(seen, stored)
        else:
            self._leave_note()
        for stale in part.parent.glob(f"{part.name.rpartition('-')[0]}-*.part"):
            stale.unlink(missing_ok=True)
        return Written(self._received, kept)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._write_out()
        os.close(self._descriptor)

    def _write_out(self) -> None:
        os.fsync(self._descriptor)
        os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def _is_right(self, path: Path) -> bool:
        hasher = streams.hasher(self.file.digests[0], self.file.size)
        streams.feed(path, hasher)
        return hasher.hexdigest() == self.file.digests[0]

    def _keep_the_old(self) -> str | None:
        old = self.place.seen
        if old.name.endswith(WEIGHTS) or not old.is_file() or not 0 < layout.size_of(old) <= KEPT_UP_TO:
            return None
        return str(shutil.copyfile(old, old.with_name(f".{old.name}.before-sync")))

    def _leave_note(self) -> None:
        note = records.download_note(folder_of(self.target), self.file.name)
        if self.file.note:
            write_text(note, f"{self.file.note}\n")
        else:
            note.unlink(missing_ok=True)


def _link(seen: Path, blob: Path) -> None:
    seen.parent.mkdir(parents=True, exist_ok=True)
    aside = seen.with_name(f".{seen.name}.link")
    aside.unlink(missing_ok=True)
    aside.symlink_to(os.path.relpath(blob, seen.parent))
    aside.replace(seen)


@contextlib.contextmanager
def _explained(target: Target, file: File) -> Iterator[None]:
    try:
        yield
    except WrongContent:
        destination_of(target, file).part.unlink(missing_ok=True)
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise host.NodeError(f"the disk is full at {folder_of(target)}") from error
        raise


def fetch(request: Fetch) -> Written:
    target, file = request.target, request.file
    with _explained(target, file), contextlib.closing(Incoming(target, file)) as incoming:
        if incoming.offset < file.size:
            for chunk in tunnel.download(request.peer, "file", request.path, incoming.offset):
                incoming.write(chunk)
        return incoming.finish()


_uploads: dict[tuple[Target, File], Incoming] = {}


def append(request: Append) -> Upload:
    key = request.target, request.file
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

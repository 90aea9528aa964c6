"""Writes fetched files into one folder. Nothing in it is replaced, and no link in it is followed."""

import contextlib
import itertools
import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from sparkctl.errors import ConfigError

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# Leaves room for the mark within the 255 bytes of a name.
MAX_STEM_BYTES = 180


def require_writable(folder: str) -> None:
    nearest = next(one for one in (Path(folder), *Path(folder).parents) if os.path.lexists(one))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise ConfigError(f"--to {folder}: {nearest} is not a folder that can be written to")


class NewFile:
    """A file that gets its name only once it is whole. `mark` sets it apart if that name is taken."""

    def __init__(self, folder: str, path: str, mark: str) -> None:
        *self._parents, self._name = (part for part in path.split("/") if part not in ("", ".", ".."))
        self._root, self._mark, self._partial = folder, mark, f".{mark}.part"

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        with _folder(self._root, self._parents) as self._folder:
            self._remove_partial()
            try:
                with open(os.open(self._partial, _CREATE, 0o666, dir_fd=self._folder), "wb") as file:
                    yield file
            finally:
                self._remove_partial()

    def keep(self) -> str:
        """Give it the first name that is free, and return its path within the folder."""
        for name in self._names():
            with contextlib.suppress(FileExistsError):
                # The name is taken first, since not every disk has hard links and a rename replaces.
                os.close(os.open(name, _CREATE, dir_fd=self._folder))
                break
        os.rename(self._partial, name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        return "/".join([*self._parents, name])

    def _names(self) -> Iterator[str]:
        stem, ending = posixpath.splitext(self._name)
        stem = os.fsdecode(os.fsencode(stem)[:MAX_STEM_BYTES])
        yield from (self._name, f"{stem}.{self._mark}{ending}")
        yield from (f"{stem}.{self._mark}-{count}{ending}" for count in itertools.count(2))

    def _remove_partial(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._partial, dir_fd=self._folder)


@contextlib.contextmanager
def _folder(root: str, parts: Sequence[str]) -> Iterator[int]:
    os.makedirs(root, exist_ok=True)
    with contextlib.ExitStack() as opened:
        opened.callback(os.close, folder := os.open(root, os.O_DIRECTORY))
        for part in parts:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            opened.callback(os.close, folder := os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder))
        yield folder

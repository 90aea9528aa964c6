"""Reads mods from their folders on the controller."""

import base64
import codecs
import contextlib
import functools
import hashlib
import os
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sparkctl.cluster.file_stamps import stamp
from sparkctl.plan.release import Mod, PlacedWorkload, Release
from sparkctl.units import MIB
from sparkctl.wire.mods import ModFile, ModFolder

SCRIPT = "run.sh"
MAX_BYTES = 64 * MIB
MAX_FILES = 5000
LEFT_OUT = (".git", "__pycache__", ".DS_Store")
# A multiple of three bytes, so that the pieces' base64 joins up.
PIECE = 3 * 2**16


class _File(NamedTuple):
    path: str
    data: bytes
    executable: bool


class UnusableMod(Exception):
    """What is wrong with a mod's folder."""


def with_mods_read(release: Release) -> Release:
    def read(placed: PlacedWorkload) -> dict[str, object]:
        ranks = range(len(placed.nodes))
        folders = dict.fromkeys(folder for rank in ranks for folder in placed.of_rank(rank).build.mods)
        return {"mods": {folder: _look_at(folder) for folder in folders}}

    return release.changed(read)


def _look_at(folder: str) -> Mod:
    try:
        files = _list(Path(folder))
        return Mod(content=_stamped_content(Path(folder), files, tuple(map(stamp, files))))
    except UnusableMod as error:
        return Mod(problem=str(error))


@functools.lru_cache(maxsize=64)
def _stamped_content(folder: Path, files: tuple[Path, ...], stamps: Hashable) -> str:
    """The stamps only key the cache, so that a mod is read again once a file of it has changed."""
    return _content(folder.name, _read(folder, files))


def read_unchanged(folder: str, seen: Mod) -> ModFolder:
    path = Path(folder)
    files = list(_read(path, _list(path)))
    if _content(path.name, files) != seen.content:
        raise UnusableMod(f"the mod {folder} changed after it was checked")
    encoded = (ModFile(file.path, b"".join(_base64(file.data)).decode(), file.executable) for file in files)
    return ModFolder(path.name, tuple(encoded))


def _content(name: str, files: Iterable[_File]) -> str:
    """Hash the `repr` of [name, [path, base64, executable], ...]. Releases hold this hash, so it must stay."""
    digest = hashlib.sha256(f"[{name!r}".encode())
    for file in files:
        digest.update(f", [{file.path!r}, '".encode())
        for piece in _base64(file.data):
            digest.update(piece)
        digest.update(f"', {file.executable}]".encode())
    digest.update(b"]")
    return digest.hexdigest()


def _base64(data: bytes) -> Iterator[bytes]:
    """Encode in pieces, since one long call would hold up the event loop even from another thread."""
    return (base64.b64encode(data[start : start + PIECE]) for start in range(0, len(data), PIECE))


def _list(folder: Path) -> tuple[Path, ...]:
    files: list[Path] = []
    size = 0
    with _reading(folder):
        if not (folder / SCRIPT).is_file():
            problem = f"has no {SCRIPT}" if folder.exists() else "is missing on the controller"
            raise UnusableMod(f"the mod {folder} {problem}")
        for file in _walk(folder):
            size += file.stat().st_size
            if size > MAX_BYTES or len(files) >= MAX_FILES:
                raise UnusableMod(f"the mod {folder} has over {MAX_FILES:,} files or {MAX_BYTES // MIB} MiB")
            files.append(file)
    return tuple(files)


def _read(folder: Path, files: Iterable[Path]) -> Iterator[_File]:
    with _reading(folder):
        for file in files:
            path, data = str(file.relative_to(folder)), file.read_bytes()
            data = _runnable(data) if path.endswith(".sh") else data
            yield _File(path, data, path == SCRIPT or os.access(file, os.X_OK))


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnusableMod(f"the mod {folder} cannot be read: {error.filename}: {error.strerror}") from error


def _walk(folder: Path) -> Iterator[Path]:
    """List a mod's files. Links are followed, since their targets are not on the node."""
    for entry in sorted(folder.iterdir()):
        if entry.name in LEFT_OUT:
            continue
        if entry.is_dir():
            yield from _walk(entry)
        elif entry.is_file() or not entry.exists():
            yield entry


def _runnable(script: bytes) -> bytes:
    """Return a script as a shell needs it, since no shell runs one as Windows saves it."""
    script = script.removeprefix(codecs.BOM_UTF8)
    return script.replace(b"\r\n", b"\n") if script.partition(b"\n")[0].endswith(b"\r") else script

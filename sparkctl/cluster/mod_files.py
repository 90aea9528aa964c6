"""Reads mods from their folders on the controller."""

import base64
import codecs
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from sparkctl.plan.release import Mod, PlacedWorkload, Release
from sparkctl.units import MIB
from sparkctl.wire.mods import ModFile, ModFolder

SCRIPT = "run.sh"
MAX_BYTES = 64 * MIB
MAX_FILES = 5000
LEFT_OUT = (".git", "__pycache__", ".DS_Store")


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
        return Mod(content=_content(_read(Path(folder))))
    except UnusableMod as error:
        return Mod(problem=str(error))


def read_unchanged(folder: str, seen: Mod) -> ModFolder:
    mod = _read(Path(folder))
    if _content(mod) != seen.content:
        raise UnusableMod(f"the mod {folder} changed after it was checked")
    return mod


def _content(mod: ModFolder) -> str:
    parts = [mod.name, *(list(vars(file).values()) for file in mod.files)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _read(folder: Path) -> ModFolder:
    files: list[ModFile] = []
    size = 0
    try:
        if not (folder / SCRIPT).is_file():
            problem = f"has no {SCRIPT}" if folder.exists() else "is missing on the controller"
            raise UnusableMod(f"the mod {folder} {problem}")
        for file in _walk(folder):
            size += file.stat().st_size
            if size > MAX_BYTES or len(files) >= MAX_FILES:
                raise UnusableMod(f"the mod {folder} has over {MAX_FILES:,} files or {MAX_BYTES // MIB} MiB")
            path, data = str(file.relative_to(folder)), file.read_bytes()
            data = _runnable(data) if path.endswith(".sh") else data
            executable = path == SCRIPT or os.access(file, os.X_OK)
            files.append(ModFile(path, base64.b64encode(data).decode(), executable))
    except OSError as error:
        raise UnusableMod(f"the mod {folder} cannot be read: {error.filename}: {error.strerror}") from error
    return ModFolder(folder.name, tuple(files))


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

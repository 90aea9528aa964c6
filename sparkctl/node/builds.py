"""Kept builds: a copy of a binary by its hash, or a private tag on an image, for as long as a release needs it."""

import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from sparkctl.node import containers, host
from sparkctl.wire.artifacts import private_tag

MAX_FILES = 20_000
MAX_BYTES = 16 * 2**30


def _folder(content: str) -> Path:
    return host.state_dir() / "builds" / content


def content_of(program: Path, neighbours: Path | None) -> str:
    """Hash a build. With `neighbours` the whole folder counts, since a rebuild may change only a library."""
    if neighbours is None:
        return _hash(program)
    entries = [(str(program.relative_to(neighbours)), _hash(program))]
    size = 0
    for folder, _, names in os.walk(neighbours):
        for file in (Path(folder, name) for name in names):
            size += file.lstat().st_size
            if len(entries) > MAX_FILES or size > MAX_BYTES:
                raise host.NodeError(f"cannot be kept: {neighbours} has over {MAX_FILES:,} files or 16 GiB")
            if file.is_symlink() or file.is_file():
                content = os.readlink(file) if file.is_symlink() else _hash(file)
                entries.append((str(file.relative_to(neighbours)), content))
    return hashlib.sha256(repr(sorted(entries)).encode()).hexdigest()


def _hash(file: Path) -> str:
    status = file.stat()
    return _hash_version(file, status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=2 * MAX_FILES)
def _hash_version(file: Path, *_version: int) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def kept_program(content: str, program: Path, neighbours: Path | None) -> Path | None:
    """The copy, if it is there and whole."""
    copy = _folder(content) / program.relative_to(neighbours or program.parent)
    try:
        return copy if content_of(copy, neighbours and _folder(content)) == content else None
    except OSError:
        return None


def keep_program(content: str, program: Path, neighbours: Path | None) -> None:
    if kept_program(content, program, neighbours):
        return
    folder = _folder(content)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as aside:
        if neighbours:
            shutil.copytree(neighbours, Path(aside, "copy"), symlinks=True)
            shutil.rmtree(folder)
            os.replace(Path(aside, "copy"), folder)
        else:
            os.replace(shutil.copy2(program, aside), folder / program.name)
    if not (copy := kept_program(content, program, neighbours)):
        raise host.NodeError(f"{program} changed while it was being copied, or links outside its folder")
    with copy.open("rb") as written:
        os.fsync(written.fileno())  # it is wanted most after a power cut


def note_image(content: str) -> None:
    """Record a kept image, so that `prune` finds its tag."""
    _folder(content).mkdir(parents=True, exist_ok=True)
    (_folder(content) / "image").touch()


def keep_image(content: str, image_id: str) -> None:
    """Tag an image, which saves it from `docker image prune`."""
    note_image(content)
    output = host.run(["docker", "tag", image_id, private_tag(content)], timeout=containers.DEADLINE)
    if output.code != 0:
        raise host.NodeError(f"cannot tag {image_id}: {output.complaint}")


def prune(wanted: Collection[str]) -> int:
    unwanted = [folder for folder in _folder("").glob("*") if folder.name not in wanted]
    for folder in unwanted:
        if (folder / "image").exists():
            output = host.run(["docker", "rmi", private_tag(folder.name)], timeout=containers.DEADLINE)
            if output.code != 0 and "no such" not in output.err.lower():
                continue
        shutil.rmtree(folder, ignore_errors=True)
    return len(unwanted)

"""Where a model's files are: in a Hugging Face cache, in a plain folder, or one file and its splits."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sparkctl.node import host
from sparkctl.wire.artifacts import ArtifactQuery

MAX_FILES = 5000
SPLIT = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf", re.DOTALL)


class Absent(host.NodeError):
    pass


class Model(NamedTuple):
    path: Path
    """What an engine is given."""
    folder: Path
    names: tuple[str, ...]
    """Relative to `folder`."""
    commit: str | None = None

    @property
    def root(self) -> Path:
        """All that belongs to it."""
        return self.folder.parents[1] if self.commit else self.path


def root_of(need: ArtifactQuery) -> Path:
    if need.kind != "hub-model":
        return Path(need.name)
    return Path(need.within, f"models--{need.name.partition('@')[0].replace('/', '--')}")


def ref_of(need: ArtifactQuery) -> Path:
    return root_of(need) / "refs" / (need.name.partition("@")[2] or "main")


def locate(need: ArtifactQuery) -> Model:
    """Raises Absent, or PermissionError where it cannot be known."""
    commit = commit_of(need) if need.kind == "hub-model" else None
    path = root_of(need) / "snapshots" / commit if commit else root_of(need)
    if path.is_dir():
        walk = _walk(path, "", {path.resolve(), *path.resolve().parents})  # a link upwards would never end
        return Model(path, path, tuple(itertools.islice(walk, MAX_FILES)), commit)
    if names := tuple(name for name in splits_of(path.name) if os.path.lexists(path.parent / name)):
        return Model(path, path.parent, names)
    raise Absent("is missing")


def splits_of(name: str) -> list[str]:
    """List all the files of a split GGUF, given one. Any other file stands alone."""
    if not (split := SPLIT.fullmatch(name)):
        return [name]
    numbers = range(1, min(int(split[3]), MAX_FILES) + 1)
    return [f"{split[1]}-{number:05}-of-{split[3]}.gguf" for number in numbers]


def is_inside(name: str) -> bool:
    """Whether a name from an index or a manifest stays in its folder."""
    return name.isprintable() and not {"", ".", ".."} & set(name.split("/"))


def size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0


def commit_of(need: ArtifactQuery) -> str:
    try:
        snapshots = sorted(name for name in os.listdir(root_of(need) / "snapshots") if name[0] != ".")
    except (FileNotFoundError, NotADirectoryError):
        snapshots = []
    try:
        commit = ref_of(need).read_text(errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        commit = ""
    revision = need.name.partition("@")[2]
    snapshots = [one for one in snapshots if (one == commit if commit else one.startswith(revision))]
    if not snapshots:
        raise Absent(f"is not in the Hugging Face cache at {need.within}")
    if len(snapshots) > 1:
        raise host.NodeError(f"has several snapshots and no ref; name one, as in @{snapshots[0]}")
    return snapshots[0]


def _walk(folder: Path, prefix: str, seen: set[Path]) -> Iterator[str]:
    for name in sorted(os.listdir(folder)):
        if name.startswith(".") or name in ("__pycache__", "lost+found"):
            continue
        if not os.path.isdir(folder / name):
            yield prefix + name
        elif (real := (folder / name).resolve()) not in seen:
            yield from _walk(folder / name, f"{prefix}{name}/", seen | {real, *real.parents})

"""Finds the programs, images, models and paths that a workload needs."""

import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from sparkctl.node import builds, containers, host
from sparkctl.wire.artifacts import Artifact, Need
from sparkctl.wire.requests import Keep

MOST_FILES = 5000


def find(need: Need) -> Artifact:
    try:
        if need.kind == "image":
            return containers.find_image(need.name)
        if need.kind == "program":
            return _find_program(need)
        if need.kind == "hub-model":
            return _find_in_hub_cache(need.name, Path(need.within))
        if need.kind == "model":
            return _find_model(Path(need.name))
        os.stat(need.name)
        return Artifact(location=need.name)
    except host.NodeError as error:
        return Artifact(error=str(error))
    except FileNotFoundError as error:
        inside = error.filename not in (None, need.name)
        return Artifact(error=f"lacks {error.filename}" if inside else "is missing")
    except OSError as error:
        return Artifact(error=f"cannot be read: {error.strerror}")


def keep(request: Keep) -> bool:
    if request.need.kind == "image":
        builds.keep_image(request.content, request.location)
    else:
        builds.keep_program(request.content, Path(request.location), _neighbours(request.need))
    return True


def _neighbours(need: Need) -> Path | None:
    return Path(need.neighbours) if need.neighbours else None


def _find_program(need: Need) -> Artifact:
    location = shutil.which(need.name, path=need.within)
    program, neighbours = Path(location or need.name), _neighbours(need)
    if neighbours and not program.is_relative_to(neighbours):
        return Artifact(error=f"is not inside `build.keep`, which is {neighbours}")
    content = builds.content_of(program, neighbours) if location else None
    if (
        need.pinned
        and content != need.pinned
        and (copy := builds.kept_program(need.pinned, program, neighbours))
    ):
        return Artifact(location=str(copy), content=need.pinned, kept=True)
    if location:
        return Artifact(location=location, content=content)
    if "/" not in need.name:
        return Artifact(error="is not on the PATH")
    return Artifact(error="is not an executable file" if program.exists() else "is missing")


def _find_in_hub_cache(name: str, cache: Path) -> Artifact:
    repository, _, revision = name.partition("@")
    folder = cache / f"models--{repository.replace('/', '--')}"
    snapshots = sorted(entry.name for entry in folder.glob("snapshots/*"))
    if commit := host.read(folder / "refs" / (revision or "main")):
        snapshots = [snapshot for snapshot in snapshots if snapshot == commit]
    elif revision:
        snapshots = [snapshot for snapshot in snapshots if snapshot.startswith(revision)]
    if not snapshots:
        return Artifact(error=f"is not in the Hugging Face cache at {cache}")
    if len(snapshots) > 1:
        return Artifact(error=f"has several snapshots and no ref; name one, as in @{snapshots[0]}")
    model = _find_model(folder / "snapshots" / snapshots[0])
    return Artifact(model.location, snapshots[0], model.size, model.files, (str(cache),))


def _find_model(path: Path) -> Artifact:
    files = list(itertools.islice(_walk(path), MOST_FILES)) if path.is_dir() else _shards(path)
    sizes = {str(file.relative_to(path.parent)): file.stat().st_size for file in files}
    # Weights are too big to hash at each launch, and copies differ in their times.
    revision = hashlib.sha256(repr(sorted(sizes.items())).encode()).hexdigest()
    # A link that leaves the folder would dangle inside a container.
    own = path if path.is_dir() else path.parent
    inside = own.resolve()
    outside = {target.parent for file in files if not (target := file.resolve()).is_relative_to(inside)}
    folders = tuple(map(str, [own, *sorted(outside)]))
    return Artifact(str(path), revision, sum(sizes.values()), tuple(map(str, files)), folders)


def _walk(folder: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name == "__pycache__":
            continue
        if not entry.is_dir():
            yield entry
        elif not entry.is_symlink():
            yield from _walk(entry)


def _shards(path: Path) -> list[Path]:
    path.stat()
    split = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", path.name)
    if not split:
        return [path]
    numbers = range(1, int(split[2]) + 1)
    return [path.with_name(f"{split[1]}-{number:05}-of-{split[2]}.gguf") for number in numbers]

"""Finds the programs, images, models and paths that a workload needs."""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sparkctl.node import builds, containers, host, programs
from sparkctl.node.weights import access, layout, links, records, structure
from sparkctl.node.weights.config import with_sizes
from sparkctl.wire.artifacts import WEIGHTS, Artifact, ArtifactQuery
from sparkctl.wire.requests import Keep

MAX_HASHED_BYTES = 64 * 2**20


def find(need: ArtifactQuery) -> Artifact:
    return _or_error(_find, need)


def _find(need: ArtifactQuery) -> Artifact:
    if need.kind == "image":
        return containers.find_image(need.name)
    if need.kind == "program":
        return _find_program(need)
    if need.kind in ("model", "hub-model"):
        return _find_model(need)
    if need.kind == "filled-folder":  # one that this user can list, and that holds something
        return Artifact(need.name) if os.listdir(need.name) else Artifact(error="is empty")
    status = os.stat(need.name)
    is_patch = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_HASHED_BYTES
    # A container's root may read a file that this user cannot.
    is_hashed = is_patch and os.access(need.name, os.R_OK)
    return Artifact(need.name, builds.content_of(Path(need.name), None) if is_hashed else None)


def _or_error(look: Callable[[ArtifactQuery], Artifact], need: ArtifactQuery) -> Artifact:
    try:
        return look(need)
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


def _neighbours(need: ArtifactQuery) -> Path | None:
    return Path(need.neighbours) if need.neighbours else None


def _find_program(need: ArtifactQuery) -> Artifact:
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
        return replace(_described(copy, program), content=need.pinned, kept=True)
    if location:
        return replace(_described(program, program), location=location, content=content)
    if "/" not in need.name:
        return Artifact(error="is not on the PATH")
    return Artifact(error="is not an executable file" if program.exists() else "is missing")


def _described(file: Path, installed_at: Path) -> Artifact:
    start = programs.first_bytes(file)
    environment = programs.environment_of(installed_at, start)
    return Artifact(str(file), processor=programs.processor_of(start), environment=environment)


def _find_model(need: ArtifactQuery) -> Artifact:
    model = _find_files(need)
    if not (written := model.config.weights_at) or not (place := need.on_node(written)).startswith("/"):
        return model
    if os.path.realpath(place) == os.path.realpath(model.location or ""):
        return model
    second = _or_error(_find_files, ArtifactQuery("model", os.path.normpath(place)))
    if not (second.error or any(file.endswith(WEIGHTS) for file in second.files)):
        second = replace(second, error="holds none")
    if place != written:  # the owner has mounted it
        second = replace(second, folders=(), also_at={})
    return replace(
        model,
        size=model.size + second.size,
        files=tuple(dict.fromkeys([*model.files, *second.files])),
        folders=tuple(dict.fromkeys([*model.folders, *second.folders])),
        also_at=model.also_at | second.also_at,
        error=model.error or (second.error and f"has its weights in {place}, which {second.error}"),
        flaws=(*model.flaws, *second.flaws),
        denied=second.denied or model.denied,
        second=second,
    )


def _find_files(need: ArtifactQuery) -> Artifact:
    try:
        model = records.before_additions(layout.locate(need))
    except PermissionError as error:
        denied = access.blame(Path(error.filename), layout.root_of(need))
        return Artifact(error=f"cannot be read: {denied}", denied=denied)
    flaws = structure.flaws_of(model)
    files = [model.folder / name for name in model.names]
    # Weights are too big to hash at each launch, and copies differ in their times.
    sizes = {str(file.relative_to(model.path.parent)): layout.size_of(file) for file in files}
    content = model.commit or hashlib.sha256(repr(sorted(sizes.items())).encode()).hexdigest()
    mounts = links.mounts_for(Path(need.within) if model.commit else model.folder, files)
    return Artifact(
        location=str(model.path),
        content=content,
        size=sum(sizes.values()),
        files=tuple(map(str, files)),
        folders=tuple(str(place) for place, folder in mounts.items() if place == folder),
        also_at={str(place): str(folder) for place, folder in mounts.items() if place != folder},
        error=structure.reason_not_to_load(model, flaws),
        flaws=flaws,
        denied=access.unreadable_in(model, flaws) or access.in_the_way_of_downloads(model),
        config=with_sizes(model),
    )

"""Finds the programs, images, models and paths that a workload needs."""

import hashlib
import os
import shutil
from pathlib import Path

from sparkctl.node import builds, containers, host
from sparkctl.node.weights import access, layout, structure
from sparkctl.wire.artifacts import Artifact, Need
from sparkctl.wire.requests import Keep


def find(need: Need) -> Artifact:
    try:
        if need.kind == "image":
            return containers.find_image(need.name)
        if need.kind == "program":
            return _find_program(need)
        if need.kind in ("model", "hub-model"):
            return _find_model(need)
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


def _find_model(need: Need) -> Artifact:
    try:
        model = layout.locate(need)
    except PermissionError as error:
        denied = access.blame(Path(error.filename), layout.root_of(need))
        return Artifact(error=f"cannot be read: {denied}", denied=denied)
    flaws = structure.flaws_of(model)
    files = [model.folder / name for name in model.names]
    # Weights are too big to hash at each launch, and copies differ in their times.
    sizes = {str(file.relative_to(model.path.parent)): layout.size_of(file) for file in files}
    content = model.commit or hashlib.sha256(repr(sorted(sizes.items())).encode()).hexdigest()
    return Artifact(
        location=str(model.path),
        content=content,
        size=sum(sizes.values()),
        files=tuple(map(str, files)),
        folders=(need.within,) if model.commit else _folders_to_mount(model.folder, files),
        error=structure.reason_not_to_load(model, flaws),
        flaws=flaws,
        denied=access.unreadable_in(model, flaws) or access.in_the_way_of_downloads(model),
    )


def _folders_to_mount(own: Path, files: list[Path]) -> tuple[str, ...]:
    """A link that leaves the folder would dangle inside a container."""
    inside = own.resolve()
    targets = (Path(os.path.realpath(file)) for file in files)
    outside = {target.parent for target in targets if not target.is_relative_to(inside)}
    return tuple(map(str, [own, *sorted(outside)]))

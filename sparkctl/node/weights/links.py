"""Works out what a container must mount for every link among a model's files to lead somewhere."""

import os
from collections.abc import Iterable
from pathlib import Path

MAX_HOPS = 40


def mounts_for(own: Path, files: Iterable[Path]) -> dict[Path, Path]:
    """Gives the folder on the node for each place in the container, with `own` first.

    The two differ where `own` is reached through a link, because a relative link inside it is then
    read from one place on the node and from another in the container.
    """
    mounts = {own: own}
    for file in files:
        path: Path | None = file
        for _ in range(MAX_HOPS):
            if (path := path and _follow(path, mounts)) is None:
                break
    return mounts


def _follow(path: Path, mounts: dict[Path, Path]) -> Path | None:
    """Follows the first link in a container's path, and mounts what it leads to."""
    inside = next(folder for folder in (path, *path.parents) if folder in mounts)
    real, rest = mounts[inside], list(path.relative_to(inside).parts)
    while rest:
        name = rest.pop(0)
        if os.path.islink(real / name):
            break
        inside, real = inside / name, real / name
    else:
        return None
    written = os.readlink(real / name)
    target, source = Path(os.path.normpath(inside / written)), real / written
    if not any(folder in mounts for folder in (target, *target.parents)):
        place, folder = (target, source) if rest else (target.parent, source.parent)
        if place == place.parent or not os.path.isdir(folder):
            return None
        resolved = os.path.realpath(folder)
        mounts[place] = place if os.path.realpath(place) == resolved else Path(resolved)
    return target.joinpath(*rest)

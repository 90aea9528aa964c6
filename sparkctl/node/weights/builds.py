"""Reads a native build, and puts another node's in its place."""

import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from sparkctl.node import fetched, files, host, programs
from sparkctl.node.builds import MAX_BYTES, MAX_FILES
from sparkctl.node.weights import layout, streams
from sparkctl.node.weights.destination import nearest
from sparkctl.wire.builds import BuildCopy, BuildPlace, ExamineBuild, InstallBuild, Installed
from sparkctl.wire.weights import File

LIBRARY = re.compile(r"[^.].*\.so(\.\d+)*")
LDD_DEADLINE = 10.0


def examine(request: ExamineBuild) -> BuildCopy:
    place, folder = request.place, Path(request.place.folder)
    if place.is_whole_folder and host.state_dir().resolve().is_relative_to(folder.resolve()):
        raise host.NodeError(f"{folder} holds more than a build; name a smaller folder in `build.keep`")
    names = sorted(itertools.islice(_names(place), MAX_FILES + 1))
    links = {name: os.readlink(folder / name) for name in names if _is_a_link(place, name)}
    sizes = {name: layout.size_of(folder / name) for name in names if name not in links}
    if len(names) > MAX_FILES or sum(sizes.values()) > MAX_BYTES:
        raise host.NodeError(f"{folder} has over {MAX_FILES:,} files or 16 GiB")
    streams.tally(to_hash=sum(sizes.values()))
    found = tuple(_hashed(folder, name) for name in sizes)
    staging = _beside(place, "sparkctl-new")
    folders = {folder, staging.parent, *((folder / name).parent for name in names)}
    return BuildCopy(
        found,
        links,
        is_as_synced=host.read(_note(place)) == _digest(BuildCopy(found, links)),
        is_writable=all(os.access(nearest(one), os.W_OK | os.X_OK) for one in folders),
        staging=str(staging),
    )


def _names(place: BuildPlace) -> Iterator[str]:
    folder = Path(place.folder)
    if place.is_whole_folder:
        walk = os.walk(folder)
        paths = (Path(parent, name) for parent, folders, names in walk for name in (*folders, *names))
    else:
        beside = os.listdir(folder) if folder.is_dir() else []
        paths = (folder / name for name in beside if name in place.programs or LIBRARY.fullmatch(name))
    return (str(path.relative_to(folder)) for path in paths if path.is_symlink() or path.is_file())


def _is_a_link(place: BuildPlace, name: str) -> bool:
    """A link that leads out of a build stands for its content, since its target would not be copied."""
    path = Path(place.folder, name)
    if not path.is_symlink():
        return False
    return place.is_whole_folder or not path.is_file() or bool(LIBRARY.fullmatch(_sibling(path)))


def _sibling(link: Path) -> str:
    return "" if "/" in (target := os.readlink(link)) else target


def _hashed(folder: Path, name: str) -> File:
    status, hasher = (folder / name).stat(), hashlib.sha256()
    streams.feed(folder / name, hasher)
    return File(name, status.st_size, (hasher.hexdigest(),), None, status.st_mtime, status.st_mode & 0o777)


def _beside(place: BuildPlace, ending: str) -> Path:
    """Name a hidden folder that is no part of the build."""
    folder = Path(place.folder).resolve()
    if place.is_whole_folder:
        return folder.with_name(f".{folder.name}.{ending}")
    return folder / f".{place.programs[0]}.{ending}"


def _note(place: BuildPlace) -> Path:
    return host.state_dir() / "synced-builds" / hashlib.sha256(repr(place).encode()).hexdigest()[:32]


def _digest(copy: BuildCopy) -> str:
    return hashlib.sha256(repr(sorted(copy.contents.items())).encode()).hexdigest()


def install(request: InstallBuild) -> Installed:
    """Files are renamed into place, so a rank that runs goes on with the old ones."""
    place, folder, new = request.place, Path(request.place.folder), request.wanted.contents
    if not all(map(layout.is_inside, new)):
        raise host.NodeError("the build has a file whose name cannot be copied")
    before = examine(ExamineBuild(place))
    old, staging = before.contents, Path(before.staging)
    coming = [name for name in new if old.get(name) != new[name]]
    going = [name for name in old if old[name] != new.get(name) and (place.is_whole_folder or name in new)]
    for name in (name for name in coming if name in request.wanted.links):
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).unlink(missing_ok=True)
        (staging / name).symlink_to(request.wanted.links[name])
    _record(request, old)
    aside = _set_aside(place, going)
    for name in coming:
        _move(staging / name, folder / name)
    shutil.rmtree(staging, ignore_errors=True)
    _note(place).parent.mkdir(exist_ok=True)
    # Libraries that were here before and stay are the owner's, so such a build never counts as the sync's alone.
    files.write_atomically(_note(place), _digest(request.wanted).encode())
    if aside and before.is_as_synced:  # it was only a copy of another node's
        shutil.rmtree(aside)
    return Installed(str(aside) if aside and not before.is_as_synced else None, _missing_libraries(place))


def _record(request: InstallBuild, old: dict[str, str]) -> None:
    place = request.place
    if place.is_whole_folder:
        new = [] if old else [place.folder]
    else:
        new = [f"{place.folder}/{name}" for name in request.wanted.contents if name not in old]
    for path in new:
        fetched.record("build", path, request.name)


def _set_aside(place: BuildPlace, names: list[str]) -> Path | None:
    if not names:
        return None
    endings = (f"before-sync{f'-{number}' * (number > 1)}" for number in itertools.count(1))
    aside = next(path for ending in endings if not os.path.lexists(path := _beside(place, ending)))
    for name in names:
        _move(Path(place.folder, name), aside / name)
    return aside


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir() and not target.is_symlink():
        # The new build has a file where the old one had a folder, whose files have been set aside.
        for parent, _, _ in os.walk(target, topdown=False):
            os.rmdir(parent)
    shutil.move(source, target)


def _missing_libraries(place: BuildPlace) -> tuple[str, ...]:
    paths = [Path(place.folder, name) for name in place.programs]
    compiled = [str(path) for path in paths if programs.first_bytes(path).startswith(programs.ELF)]
    said = host.run(["ldd", *compiled], timeout=LDD_DEADLINE).out if compiled else ""
    return tuple(dict.fromkeys(re.findall(r"(\S+) => not found", said)))

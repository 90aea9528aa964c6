"""Reads mods from their folders on the controller, and has each node patch its image with them, once."""

import base64
import codecs
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from sparkctl.control.run import Run
from sparkctl.errors import Refused
from sparkctl.plan.release import Mod, Placed, Release
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.tasks import together
from sparkctl.units import MIB
from sparkctl.wire.mods import ApplyMods, FindPatched, ModFile, ModFolder

SCRIPT = "run.sh"
LARGEST = 64 * MIB
MOST_FILES = 5000
LEFT_OUT = (".git", "__pycache__", ".DS_Store")
# Beyond the build's own time: sending the files, and asking Docker for the result.
EXTRA_TIME = 90.0


class Unusable(Exception):
    """What is wrong with a mod's folder."""


def with_mods_read(release: Release) -> Release:
    def read(placed: Placed) -> dict[str, object]:
        ranks = range(len(placed.nodes))
        folders = dict.fromkeys(folder for rank in ranks for folder in placed.of_rank(rank).build.mods)
        return {"mods": {folder: _look_at(folder) for folder in folders}}

    return release.changed(read)


async def apply_mods(run: Run, release: Release) -> Release:
    """The release with each patched image in place of the one that it was made from."""
    ranks = [
        (placed, rank, node)
        for placed in release.everything
        for rank, node in enumerate(placed.node_names)
        if placed.patch_key(rank)
    ]
    images = await _patched_images(run, ranks)
    made = {(placed.name, node): image for (placed, _, node), image in zip(ranks, images, strict=True)}

    def pins(placed: Placed) -> dict[str, object]:
        return {
            "pins": {
                node: pin.model_copy(update={"image_id": made.get((placed.name, node), pin.image_id)})
                for node, pin in placed.pins.items()
            }
        }

    return release.changed(pins)


async def _patched_images(run: Run, ranks: list[tuple[Placed, int, str]]) -> list[str]:
    """A node finishes a build that it has begun, so a refusal waits for them all and leaves none running."""
    busy = [node for _, _, node in ranks]
    refusals: list[Refused] = []

    async def attempt(placed: Placed, rank: int, node: str) -> str:
        try:
            image = await _patched_image(run, placed, rank, node)
        except Refused as refusal:
            image = ""
            refusals.append(refusal)
        busy.remove(node)
        if busy and not image and len(refusals) == 1:
            others = ", ".join(dict.fromkeys(busy))
            run.say(
                "mods", f"the mods failed; waiting for {others} to finish", node=node, workload=placed.name
            )
        return image

    images = await together(attempt(*rank) for rank in ranks)
    if refusals:
        raise refusals[0]
    return images


async def _patched_image(run: Run, placed: Placed, rank: int, node: str) -> str:
    build, key, client = placed.of_rank(rank).build, placed.patch_key(rank) or "", run.world.fleet[node]
    try:
        image = await client.ask(FindPatched(key), EXTRA_TIME)
        if image.error:
            mods = tuple(_unchanged(folder, placed.mods[folder]) for folder in build.mods)
            names = ", ".join(mod.name for mod in mods)
            run.say("mods", f"applying {names} to {build.image}", node=node, workload=placed.name)
            request = ApplyMods(key, placed.pins[node].build or "", mods, placed.settings.timeouts.start)
            image = await client.ask(request, request.seconds + EXTRA_TIME)
        if image.location is None:
            raise AgentError(f"the patched image {image.error}")
    except (Unusable, Unreachable, AgentError) as error:
        raise Refused(
            f"cannot apply {placed.name}'s mods to {build.image} on {node}, and nothing was changed: {error}"
            "\n  next: correct the mod, or take it out of `build.mods`"
        ) from error
    return image.location


def _look_at(folder: str) -> Mod:
    try:
        return Mod(content=_content(_read(Path(folder))))
    except Unusable as error:
        return Mod(problem=str(error))


def _unchanged(folder: str, seen: Mod) -> ModFolder:
    mod = _read(Path(folder))
    if _content(mod) != seen.content:
        raise Unusable(f"the mod {folder} changed after it was checked")
    return mod


def _content(mod: ModFolder) -> str:
    return hashlib.sha256(
        repr([mod.name, *(list(vars(file).values()) for file in mod.files)]).encode()
    ).hexdigest()


def _read(folder: Path) -> ModFolder:
    files: list[ModFile] = []
    size = 0
    try:
        if not (folder / SCRIPT).is_file():
            problem = f"has no {SCRIPT}" if folder.exists() else "is missing on the controller"
            raise Unusable(f"the mod {folder} {problem}")
        for file in _walk(folder):
            size += file.stat().st_size
            if size > LARGEST or len(files) >= MOST_FILES:
                raise Unusable(f"the mod {folder} has over {MOST_FILES:,} files or {LARGEST // MIB} MiB")
            path, data = str(file.relative_to(folder)), file.read_bytes()
            data = _runnable(data) if path.endswith(".sh") else data
            executable = path == SCRIPT or os.access(file, os.X_OK)
            files.append(ModFile(path, base64.b64encode(data).decode(), executable))
    except OSError as error:
        raise Unusable(f"the mod {folder} cannot be read: {error.filename}: {error.strerror}") from error
    return ModFolder(folder.name, tuple(files))


def _walk(folder: Path) -> Iterator[Path]:
    """Links are followed, since their targets are not on the node."""
    for entry in sorted(folder.iterdir()):
        if entry.name in LEFT_OUT:
            continue
        if entry.is_dir():
            yield from _walk(entry)
        elif entry.is_file() or not entry.exists():
            yield entry


def _runnable(script: bytes) -> bytes:
    """No shell runs a script as Windows saves it."""
    script = script.removeprefix(codecs.BOM_UTF8)
    return script.replace(b"\r\n", b"\n") if script.partition(b"\n")[0].endswith(b"\r") else script

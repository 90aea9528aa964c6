"""Patching an image on a node."""

from dataclasses import dataclass

from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.request import Unfenced


@dataclass(frozen=True)
class ModFile:
    path: str
    base64: str
    executable: bool


@dataclass(frozen=True)
class ModFolder:
    name: str
    files: tuple[ModFile, ...]


@dataclass(frozen=True)
class FindPatched(Unfenced[Artifact]):
    key: str
    """Stands for one image's content with one list of mods."""


@dataclass(frozen=True)
class ApplyMods(Unfenced[Artifact]):
    key: str
    base: str
    """The content of the image to start from, which the node keeps already."""
    mods: tuple[ModFolder, ...]
    seconds: float

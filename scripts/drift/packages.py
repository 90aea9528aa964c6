"""Published packages, downloaded once and read without being installed."""

import sys
import tarfile
import zipfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sparkctl.engines.projects import LLAMA
from sparkctl.engines.sources import Source
from tests.lab.pieces import llama
from tests.lab.pieces.cache import Piece, Workshop

WHEELS = (
    *("vllm", "sglang", "ray", "torch", "flashinfer-python"),
    *("b12x", "huggingface_hub", "nvidia-nccl-cu13"),
)
# No package has llama.cpp alone. The lab builds the copy inside this one.
INSIDE_ITS_PACKAGE = "vendor/llama.cpp/"
NAMES = (*WHEELS, llama.SOURCE_PACKAGE)
ARCHIVE = "package.zip"


class Package(NamedTuple):
    name: str
    version: str
    """Or the path of a wheel."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def archive(self) -> Path:
        if self.version.endswith(".whl"):
            return Path(self.version)
        piece = Piece(f"published-{self.name}", tuple(self), partial(_download, self))
        piece.ensure()
        return piece.path / ARCHIVE

    def unpacked(self) -> Path:
        piece = Piece(
            f"unpacked-{self.name}", (*self, self.archive().stat().st_mtime), partial(_unpack, self)
        )
        piece.ensure()
        return piece.path


def package_of(source: Source) -> Package | None:
    """None for a repository or a report, which no package index has."""
    if source.project == LLAMA.name:
        return Package(llama.SOURCE_PACKAGE, llama.VERSION)
    return Package(source.project, source.version) if source.project in WHEELS else None


def _download(package: Package, workshop: Workshop) -> None:
    kind = ("--only-binary", ":all:") if package.name in WHEELS else ("--no-binary", package.name)
    workshop.run(sys.executable, "-m", "pip", "download", "--no-deps", *kind, "==".join(package))
    (file,) = workshop.scratch.iterdir()
    if package.name in WHEELS:
        file.rename(workshop.out / ARCHIVE)
        return
    with tarfile.open(file) as source, zipfile.ZipFile(workshop.out / ARCHIVE, "w") as archive:
        for member in source:
            name = member.name.partition(INSIDE_ITS_PACKAGE)[2]
            if name.endswith((".cpp", ".h", ".c", ".cu")) and (content := source.extractfile(member)):
                archive.writestr(name, content.read())


def _unpack(package: Package, workshop: Workshop) -> None:
    with zipfile.ZipFile(package.archive()) as archive:
        archive.extractall(workshop.out)

"""conda-forge's build of Ollama for the CPU."""

import shutil

from tests.lab.errors import LabError
from tests.lab.pieces.cache import Piece

VERSION = "0.24.0"
NO_MICROMAMBA = (
    "Ollama comes from conda-forge, and micromamba, which installs it, is not on the PATH. "
    "It is one file: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
)


def build(workshop):
    if shutil.which("micromamba") is None:
        raise LabError(NO_MICROMAMBA)
    workshop.out.rmdir()  # micromamba makes it
    workshop.run(
        *(
            "micromamba",
            "create",
            "--yes",
            "--no-rc",
            "--root-prefix",
            workshop.scratch,
            "--prefix",
            workshop.out,
        ),
        *("--relocate-prefix", PIECE.path, "--channel", "conda-forge", f"ollama={VERSION}=cpu*"),
    )


PIECE = Piece("ollama", VERSION, build)

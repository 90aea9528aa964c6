"""Installs a program from conda-forge as a piece."""

import shutil

from tests.lab.errors import LabError


def install(workshop, piece, package):
    if shutil.which("micromamba") is None:
        raise LabError(
            f"{package} comes from conda-forge, and micromamba, which installs it, is not on the PATH. "
            "It is one file: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
        )
    workshop.out.rmdir()  # micromamba makes it
    workshop.run(
        *("micromamba", "create", "--yes", "--no-rc", "--root-prefix", workshop.scratch),
        *("--prefix", workshop.out, "--relocate-prefix", piece.path, "--channel", "conda-forge", package),
    )

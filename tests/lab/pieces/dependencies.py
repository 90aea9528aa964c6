"""sparkctl's dependencies for the nodes' Python. Nodes have no network to install them from."""

import sys
import tomllib
from pathlib import Path

from tests.lab.pieces import node_root
from tests.lab.pieces.cache import Piece

CHECKOUT = Path(__file__).parents[3]
PYPROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
REQUIREMENTS = sorted(PYPROJECT["project"]["dependencies"])
LOCK = CHECKOUT / "requirements.lock"


def node_python_version():
    return (node_root.PIECE.path / "usr/bin/python3").readlink().name.removeprefix("python")


def install(workshop, requirements):
    node_root.PIECE.ensure()
    workshop.run(
        *(sys.executable, "-m", "pip", "install", "--only-binary=:all:"),
        *("--python-version", node_python_version(), "--target", workshop.out, *requirements),
    )


PIECE = Piece(
    "dependencies",
    (node_root.suite(), REQUIREMENTS, LOCK.read_text()),
    lambda workshop: install(workshop, ["--constraint", LOCK, *REQUIREMENTS]),
)

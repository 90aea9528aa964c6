"""conda-forge's build of Ollama for the CPU."""

from tests.lab.pieces import conda
from tests.lab.pieces.cache import Piece

VERSION = "0.24.0"


def build(workshop):
    conda.install(workshop, PIECE, f"ollama={VERSION}=cpu*")


PIECE = Piece("ollama", VERSION, build)

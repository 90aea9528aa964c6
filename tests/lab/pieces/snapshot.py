"""A small real model, in a cache that the Hub's own client laid out."""

from tests.lab.pieces.cache import Piece

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
PATTERNS = ("*.json", "*.txt", "model.safetensors")


def build(workshop):
    import huggingface_hub

    huggingface_hub.snapshot_download(REPOSITORY, cache_dir=workshop.out, allow_patterns=list(PATTERNS))


PIECE = Piece("snapshot", (REPOSITORY, PATTERNS), build)

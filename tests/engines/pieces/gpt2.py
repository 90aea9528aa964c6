"""GPT-2 as vLLM loads it. Its 12 heads split over two nodes, and it chats as the lab's GGUF of it does."""

import json
import shutil

from tests.lab.pieces.cache import Piece
from tests.lab.pieces.model import CHAT_TEMPLATE, NEWLINE, REPOSITORY

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def build(workshop):
    import huggingface_hub

    huggingface_hub.snapshot_download(REPOSITORY, local_dir=workshop.scratch, allow_patterns=list(FILES))
    for name in FILES:
        shutil.move(workshop.scratch / name, workshop.out)
    vocabulary = json.loads((workshop.out / "tokenizer.json").read_text())["model"]["vocab"]
    ends = [vocabulary[NEWLINE], vocabulary["<|endoftext|>"]]
    (workshop.out / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    (workshop.out / "chat_template.jinja").write_text(CHAT_TEMPLATE)


PIECE = Piece("gpt2", (REPOSITORY, FILES, CHAT_TEMPLATE), build)

"""Finds and checks a model as an engine would, and reads its simulated size."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from ..state import GIB, Json
from .rank import Failure, Rank

NOT_IN_CACHE = (
    "huggingface_hub.errors.LocalEntryNotFoundError: Cannot find an appropriate cached snapshot folder "
    "for the specified revision on the local disk and outgoing traffic has been disabled."
)


class Model(NamedTuple):
    marker: Json
    files: list[str]

    @property
    def size(self) -> int:
        return int(self.marker.get("gib", 8) * GIB)

    @property
    def bytes_per_token(self) -> int:
        return int(self.marker.get("kv_bytes_per_token", 16384))


def checkpoint(rank: Rank, name: str, revision: str = "main") -> Model:
    """`name` is a folder or a Hugging Face id."""
    folder = name if rank.view.find(name) else _snapshot(rank, name, revision)
    if not rank.view.find(f"{folder}/config.json"):
        raise Failure(f"OSError: {folder} does not appear to have a file named config.json.")
    return read_folder(rank, folder)


def read_folder(rank: Rank, folder: str) -> Model:
    def document(name: str) -> Json:
        path = rank.view.find(f"{folder}/{name}")
        return dict(json.loads(path.read_bytes())) if path else {}

    # The nvfp4_csf loader is served a folder of metadata, and opens the shards in another.
    root = document("config.json").get("quantization_config", {}).get("checkpoint_root")
    shards = f"{root}/tensors" if root else folder
    files = []
    for shard in sorted(set(document("model.safetensors.index.json").get("weight_map", {}).values())):
        path = rank.view.find(f"{shards}/{shard}")
        if path is None:
            raise Failure(f"FileNotFoundError: No such file or directory: {shards}/{shard}")
        if not _is_whole(path):
            raise Failure("Error while deserializing header: incomplete metadata, file not fully covered")
        files.append(str(path))
    return Model(document("simulated.json"), files)


def gguf(rank: Rank, name: str) -> Model:
    names = [name]
    if split := re.fullmatch(r"(.*)-(\d{5})-of-(\d{5})\.gguf", name):
        stem, first, total = split.groups()
        if int(first) != 1:
            raise Failure("error loading model: model must be loaded with the first split")
        names = [f"{stem}-{shard:05}-of-{total}.gguf" for shard in range(1, int(total) + 1)]
    files, start = [], b""
    for shard_name in reversed(names):
        path = rank.view.find(shard_name)
        if path is None or not path.is_file():
            raise Failure(
                f"gguf_init_from_file: failed to open GGUF file '{shard_name}' (No such file or directory)"
            )
        with path.open("rb") as file:
            start = file.read(4096)
        if len(start) >= 4 and not start.startswith(b"GGUF"):
            magic = start[:4].decode(errors="replace")
            raise Failure(f"gguf_init_from_reader: invalid magic characters: '{magic}', expected 'GGUF'")
        if len(start) < 4096:
            raise Failure(
                "llama_model_load: error loading model: tensor 'output.weight' "
                "data is not within the file bounds, model is corrupted or incomplete"
            )
        files.append(str(path))
    marker = re.search(rb"sparkctl\.simulated.{12}(\{.*?\})", start, re.DOTALL)
    return Model(json.loads(marker[1]) if marker else {}, files)


def _snapshot(rank: Rank, name: str, revision: str) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", name):
        raise Failure(f"OSError: Repo id must be in the form 'repo_name' or 'namespace/repo_name': '{name}'.")
    home = rank.view.home or rank.env.get("HOME", "/")
    hub = rank.env.get("HF_HUB_CACHE") or os.path.join(
        rank.env.get("HF_HOME") or f"{home}/.cache/huggingface", "hub"
    )
    repository = f"{hub}/models--{name.replace('/', '--')}"
    reference = rank.view.find(f"{repository}/refs/{revision}")
    snapshot = f"{repository}/snapshots/{reference.read_text().strip() if reference else revision}"
    if not rank.view.find(snapshot):
        raise Failure(NOT_IN_CACHE)
    return snapshot


def _is_whole(path: Path) -> bool:
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(min(length, size)))
        except ValueError:
            return False
    ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
    return bool(size == 8 + length + max(ends, default=0))

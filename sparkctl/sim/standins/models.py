"""The models that every simulated Spark comes with: tiny but well-formed files that state a size."""

import hashlib
import json
import struct
from pathlib import Path

from .programs import write_executable
from .state import Json

MARKER_FILE = "simulated.json"
GGUF_MARKER_KEY = "sparkctl.simulated"
NEMOTRON = "models/nemotron-3-ultra/NVIDIA-Nemotron-3-Ultra-550B-A55B-UD-Q2_K_XL"

FOLDERS: dict[str, Json] = {
    "cores/qwen": {"gib": 92, "kv_bytes_per_token": 11350, "table_gib": 27, "name": "Qwen3.8-Flash-Next"},
    "models/DeepSeek-V4.1-Flash": {"gib": 288, "kv_bytes_per_token": 2500},
    "models/small": {"gib": 20},
}
CSF_WEIGHTS = "models/qwen38-csf-weights"
CSF: Json = {"gib": 135, "kv_bytes_per_token": 9633}
HUB_MODELS: dict[str, Json] = {
    "nvidia/GLM-5.3-Flash-NVFP4": {"gib": 176, "kv_bytes_per_token": 13646},
    "incoai/GLM-5.3-Flash-DFlash2": {"gib": 2},
}
OTHER_FOLDERS = ["velo/src/ptx", "dsv41/state", "dsv41/engram", "dsv41/cache", ".cache/flashinfer", "glm"]
OTHER_FOLDERS += ["trtllm/ssh", ".config/flare"]
FLARE_TRUST = f'[[trusted]]\nfingerprint = "{"5" * 64}"\nnamespace = "local-inference-lab"\n'
TENSORRT_WORKER = (
    "# Stands in for the playbook's script, which ends as an sshd.\nexec python3 -m trtllm_sshd\n"
)
PROJECTS = ["ComfyUI", "LTX-2"]
VENV_PYTHON = '#!/bin/sh\nexec venv-python "$0" "$@"\n'


def provision(home: Path, seen_as: Path | str | None = None) -> None:
    """`seen_as` is the home's path for the node's own programs, where that differs."""
    for name in OTHER_FOLDERS:
        (home / name).mkdir(parents=True, exist_ok=True)
    (home / "glm/topk-patch.py").write_text("# Stands in for the top-k patch.\n")
    (home / "trtllm/trtllm-mn-entrypoint.sh").write_text(TENSORRT_WORKER)
    (home / ".config/flare/trust.toml").write_text(FLARE_TRUST)
    for name in PROJECTS:
        (home / name / ".venv/bin").mkdir(parents=True, exist_ok=True)
        write_executable(home / name / ".venv/bin/python", VENV_PYTHON)
    (home / "ComfyUI/main.py").write_text('raise SystemExit("run this with ~/ComfyUI/.venv/bin/python")\n')
    for name, marker in FOLDERS.items():
        write_folder(home / name, marker)
    write_compressed(home / "models/qwen38-csf", home / CSF_WEIGHTS, Path(seen_as or home, CSF_WEIGHTS))
    for name, marker in HUB_MODELS.items():
        write_hub_model(home / ".cache/huggingface/hub", name, marker)
    write_gguf(home / "models/small.gguf", {"gib": 20})
    write_gguf(home / "models/gpt-oss-120b-F16.gguf", {"gib": 61})
    for shard in range(1, 7):
        write_gguf(home / f"{NEMOTRON}-{shard:05}-of-00006.gguf", {"gib": 188})


def weight_files(home: Path) -> list[str]:
    places = (home / name for name in ("cores", "models", ".cache/huggingface/hub"))
    found = (path for place in places for path in place.rglob("*"))
    return [str(path) for path in found if path.suffix in (".safetensors", ".gguf") and path.is_file()]


def write_folder(folder: Path, marker: Json) -> None:
    """`marker` may hold gib (all ranks together), kv_bytes_per_token, table_gib, ranks and name."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in _checkpoint(marker).items():
        (folder / name).write_bytes(content)


def write_compressed(served: Path, root: Path, named_root: Path) -> None:
    """The served folder has only metadata, and its `config.json` names the folder with the weights."""
    for name, content in _checkpoint(CSF).items():
        places = [root / "tensors"] if name.endswith(".safetensors") else [root / "metadata", served]
        for place in places:
            place.mkdir(parents=True, exist_ok=True)
            (place / name).write_bytes(content)
    scheme = {"quant_method": "nvfp4_csf", "format_version": 1, "checkpoint_root": str(named_root)}
    (served / "config.json").write_text(
        json.dumps({"model_type": "simulated", "quantization_config": scheme})
    )


def write_hub_model(hub: Path, name: str, marker: Json) -> None:
    folder = hub / f"models--{name.replace('/', '--')}"
    commit = hashlib.sha1(name.encode()).hexdigest()
    snapshot = folder / "snapshots" / commit
    for place in (snapshot, folder / "blobs", folder / "refs"):
        place.mkdir(parents=True, exist_ok=True)
    (folder / "refs/main").write_text(commit)
    for file, content in _checkpoint(marker).items():
        if file.endswith(".safetensors"):
            blob = hashlib.sha256(content).hexdigest()
        else:
            blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
        (folder / "blobs" / blob).write_bytes(content)
        (snapshot / file).symlink_to(f"../../blobs/{blob}")


def write_gguf(path: Path, marker: Json) -> None:
    def text(value: str) -> bytes:
        return struct.pack("<Q", len(value.encode())) + value.encode()

    version, tensors, entries, string_type = 3, 0, 1, 8
    header = b"GGUF" + struct.pack("<IQQ", version, tensors, entries)
    entry = text(GGUF_MARKER_KEY) + struct.pack("<I", string_type) + text(json.dumps(marker))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((header + entry).ljust(4096, b"\0"))


def _checkpoint(marker: Json) -> dict[str, bytes]:
    size = 1024
    shards = {f"layers.{n}.weight": f"model-{n:05}-of-00002.safetensors" for n in (1, 2)}
    index = {"metadata": {"total_size": size * len(shards)}, "weight_map": shards}
    files = {
        MARKER_FILE: json.dumps(marker).encode(),
        "config.json": json.dumps({"model_type": "simulated"}).encode(),
        "tokenizer.json": json.dumps({"model": {"type": "BPE", "vocab": {}, "merges": []}}).encode(),
        "model.safetensors.index.json": json.dumps(index).encode(),
    }
    for tensor, file in shards.items():
        header = json.dumps({tensor: {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
        files[file] = struct.pack("<Q", len(header)) + header + bytes(size)
    return files

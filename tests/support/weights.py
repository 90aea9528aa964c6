"""Small model files, all invented, in the real formats."""

import hashlib
import json
import os
import random
import struct

COMMIT = "c0" * 20


def safetensors(*sizes, seed=0, **more):
    header, end = dict(more), 0
    for number, size in enumerate(sizes):
        header[f"layers.{number}"] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + random.Random(seed).randbytes(end)


def shard(number, of=3):
    return f"model-{number:05}-of-{of:05}.safetensors"


def checkpoint(shards=3, size=4096, seed=0):
    files = {shard(n, shards): safetensors(size, seed=f"{seed} {n}") for n in range(1, shards + 1)}
    index = {"weight_map": {f"layers.{number}": name for number, name in enumerate(files)}}
    return files | {
        "config.json": json.dumps({"model_type": "simulated", "seed": seed}).encode(),
        "tokenizer.json": b'{"model": {"type": "BPE", "vocab": {}, "merges": []}}',
        "model.safetensors.index.json": json.dumps(index).encode(),
    }


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read(folder):
    """Hidden files too, so that whatever was left behind shows."""
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def is_large(name):
    return name.endswith((".safetensors", ".gguf", ".bin"))


def blob_name(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def write_to_cache(cache, repository, files, commit=COMMIT):
    """Gives the snapshot."""
    root = cache / f"models--{repository.replace('/', '--')}"
    write(root, {"refs/main": commit.encode()})
    for name, content in files.items():
        blob, link = root / "blobs" / blob_name(name, content), root / "snapshots" / commit / name
        if not blob.exists() or blob.read_bytes() != content:  # as the Hub's client does
            write(blob.parent, {blob.name: content})
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return root / "snapshots" / commit


def flip_last_byte(file):
    content = file.read_bytes()
    file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))

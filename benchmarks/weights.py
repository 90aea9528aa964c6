"""`python -m benchmarks.weights`: the structure check on large models, and the speed of `verify`."""

import json
import os
import statistics
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.places import simulated
from benchmarks.timing import seconds
from tests.support.weights import checkpoint, shard, write

TRIALS = 5
SHARDS, TENSORS, TOKENS = 200, 500, 250_000
MIB = 2**20
# In a new process, as an agent that has never seen the model.
LOOK = """
import sys, time
from sparkctl.node.artifacts import find
from sparkctl.wire.artifacts import ArtifactQuery
for _ in range(2):
    began = time.monotonic()
    assert find(ArtifactQuery("model", sys.argv[1])).error is None
    print(time.monotonic() - began)
"""


def write_hollow(file, start, size):
    """The weights are a hole, since the check must not read them."""
    file.write_bytes(start)
    os.truncate(file, size)


def write_experts(folder):
    folder.mkdir()
    places = {}
    for number in range(1, SHARDS + 1):
        names = [f"model.layers.{number}.mlp.experts.{expert}.down_proj.weight" for expert in range(TENSORS)]
        tensors = {
            name: {"dtype": "U8", "shape": [2048, 2048], "data_offsets": [n * 4 * MIB, (n + 1) * 4 * MIB]}
            for n, name in enumerate(names)
        }
        header = json.dumps(tensors).encode()
        start = struct.pack("<Q", len(header)) + header
        write_hollow(folder / shard(number, SHARDS), start, len(start) + TENSORS * 4 * MIB)
        places |= dict.fromkeys(names, shard(number, SHARDS))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}, indent=2))


def write_gguf(file):
    tokens = struct.pack("<IIQ", 9, 8, TOKENS) + (struct.pack("<Q", 7) + b"a token") * TOKENS
    keys = b"".join(struct.pack("<Q", 6) + name + tokens for name in (b"tokens", b"merges"))
    write_hollow(file, b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + keys, 64 * MIB)


def look(path):
    for file in path.iterdir() if path.is_dir() else [path]:
        with file.open("rb") as opened:
            os.fdatasync(opened)
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return map(float, subprocess.check_output([sys.executable, "-c", LOOK, path]).split())


def measure_checks(folder):
    write_experts(folder / "experts")
    write_gguf(folder / "model.gguf")
    for name, what in (
        ("experts", f"{SHARDS} shards of {TENSORS} tensors"),
        ("model.gguf", f"a GGUF with {TOKENS:,} tokens and as many merges"),
    ):
        first, again = map(statistics.median, zip(*(look(folder / name) for _ in range(TRIALS)), strict=True))
        print(f"check of {what}: {first * 1000:.0f} ms from the disk, {again * 1000:.0f} ms after that")


def measure_verify(owner):
    write(owner["spark-a"].home / "models/new", checkpoint(shards=8, size=128 * MIB))
    owner.profile("p", llm={"engine": "vllm", "nodes": 2, "model": "~/models/new"})
    owner.run("sync", "p")
    print(f"verify of 1 GiB, two nodes: {seconds(lambda: owner.run('verify', 'p')):.1f} s")


def main():
    with tempfile.TemporaryDirectory() as folder:
        measure_checks(Path(folder))
    with simulated(2) as owner:
        measure_verify(owner)


if __name__ == "__main__":
    main()

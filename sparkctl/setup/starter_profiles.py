"""First profiles, made from the engines and models that the nodes already have."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sparkctl.engines.base import SMALL_NODE
from sparkctl.setup.discovery import DiscoveredNode
from sparkctl.setup.inventory import Model
from sparkctl.units import GIB, exact_size

# What is left of the available memory is for the KV cache and the engine itself.
WEIGHTS_SHARE = 0.7
GROUP_SIZES = (4, 2)
RESERVE, RESERVE_ON_A_SMALL_NODE = 16 * GIB, 8 * GIB
# The engine's own overhead and a small KV cache, which do not shrink with the node.
BESIDE_WEIGHTS = 14 * GIB
# llama.cpp's own server images keep the program here, off the PATH, and have no RPC server.
LLAMA_IN_ITS_IMAGE = "/app/llama-server"
CORE_NOTE = "# A core is prepared for one number of ranks, and `nodes` must be that."
AreCabled = Callable[[Sequence[str]], bool]
"""Whether cables join these nodes. Their rails may still need `fabric apply`."""

HELLO = """\
# Needs no engine and no model, so it shows that launching works: `sparkctl up hello`.
description: A tiny web server on every node
workloads:
  hello:
    engine: command
    nodes: all
    port: 8099
    ready: {http: /}
    command:
      - python3
      - -c
      - |
        import socket, sys
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

        class Greeter(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(f"Hello from {socket.gethostname()}\\n".encode())

        ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Greeter).serve_forever()
      - ${host}
      - ${port}
"""
TEMPLATE = """\
# No engine was found together with a model, so this is an example for you to complete:
#   1. Put the name of a vLLM image that was built for the GB10 below.
#   2. Rename this file to my-vllm.yaml.
#   3. Run `sparkctl up my-vllm --sync`, which fetches the image and the model.
description: vLLM in Docker
workloads:
  llm:
    engine: vllm
    nodes: 1                  # or the number of Sparks to split the model over
    build:
      image: your-vllm-image:latest
    model: Qwen/Qwen3-8B
    memory:
      reserve: 16GiB          # held back on each node
"""


class EngineKind(NamedTuple):
    engine: str
    model: str
    program: str | None
    image: str
    """A word in the names of its images."""
    workers_read_model: bool


ENGINE_KINDS = (
    EngineKind("vllm", "safetensors", "vllm", "vllm", True),
    EngineKind("sglang", "safetensors", None, "sglang", True),
    EngineKind("llama.cpp", "gguf", "llama-server", "llama.cpp:server", False),
    EngineKind("flare", "core", "flare", "flare", False),
)


def starter_profiles(found: Sequence[DiscoveredNode], are_cabled: AreCabled) -> dict[str, str]:
    """Return the text of each first profile, by its name."""
    made = dict(profile for kind in ENGINE_KINDS for profile in _profiles(kind, found, are_cabled))
    return {"hello": HELLO, **made}


def scalar(text: str) -> str:
    """Write text as a YAML scalar, in quotes only where it needs them."""
    plain = re.fullmatch(r"(~/|[\w./])[\w./@+-]*(:[\w./@+-]+)*", text, re.ASCII) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=False)


def comment(text: str) -> str:
    return "# " + "".join(letter if letter.isprintable() else "?" for letter in text)


def _profiles(
    kind: EngineKind, found: Sequence[DiscoveredNode], are_cabled: AreCabled
) -> Iterator[tuple[str, str]]:
    name = f"my-{kind.engine.removesuffix('.cpp')}"
    sizes = (size for size in GROUP_SIZES if size <= len(found))
    joined = (size for size in sizes if are_cabled([one.node.name for one in found[:size]]))
    largest = next((size for size in joined if _choose(kind, found[:size])), 1)
    for size in sorted({1, largest}):
        if choice := _choose(kind, found[:size]):
            yield name if size == 1 else f"{name}-x{size}", _text(kind, found[:size], *choice)


def _choose(kind: EngineKind, group: Sequence[DiscoveredNode]) -> tuple[str, list[Model]] | None:
    """Choose a build that the whole group has, and the models that fit it, the quickest to load first."""
    head, *workers = group
    builds = _builds(kind, head, 0)
    for worker in workers:
        builds = [build for build in builds if build in _builds(kind, worker, 1)]
    available = min(one.facts.memory.available if one.facts.memory else 0 for one in group)
    room = len(group) * min(WEIGHTS_SHARE * available, available - _reserve(group) - BESIDE_WEIGHTS)
    models = [model for model in head.inventory.models if model.kind == kind.model and model.size <= room]
    if kind.model == "core":
        # A core runs only on the numbers of ranks that it was prepared for. Where Flare does not say which, a
        # group of cabled nodes is the likely one, and a single node is too much of a guess.
        models = [model for model in models if (len(group) in model.ranks if model.ranks else workers)]
    if kind.workers_read_model:
        models = [model for model in models if all(model in one.inventory.models for one in workers)]
    models.sort(key=lambda model: (model.size, len(model.name)))
    return (builds[0], models) if builds and models else None


def _reserve(group: Sequence[DiscoveredNode]) -> int:
    is_small = any(one.facts.memory and one.facts.memory.total < SMALL_NODE for one in group)
    return RESERVE_ON_A_SMALL_NODE if is_small else RESERVE


def _builds(kind: EngineKind, one: DiscoveredNode, rank: int) -> list[str]:
    program = one.inventory.programs.get(kind.program or "")
    images = [name for name in one.inventory.images if kind.image in name and not name.startswith("sparkctl")]
    if rank and kind.engine == "llama.cpp":  # the worker's program is looked for beside the server
        program = one.inventory.programs.get("ggml-rpc-server", "").replace("ggml-rpc-server", "llama-server")
        images = []
    native = [f"binary: {scalar(program)}"] if program else []
    return native + [f"image: {scalar(image)}" for image in images]


def _text(kind: EngineKind, group: Sequence[DiscoveredNode], build: str, models: Sequence[Model]) -> str:
    size, (first, *others) = len(group), models
    is_llamas_image = kind.engine == "llama.cpp" and build.startswith("image")
    where = "one Spark" if size == 1 else f"{size} Sparks"
    title = f"{first.name.rpartition('/')[2]} on {kind.engine}, on {where}"
    lines = [
        "# Written by `sparkctl init` from what the nodes have. `sparkctl up --dry-run` shows the launch.",
        *([CORE_NOTE] if kind.model == "core" else []),
        f"description: {json.dumps(title, ensure_ascii=False)}",
        "workloads:",
        "  llm:",
        f"    engine: {kind.engine}",
        f"    nodes: {size}",
        "    build:",
        f"      {build}",
        *([f"    docker: {{entrypoint: {LLAMA_IN_ITS_IMAGE}}}"] if is_llamas_image else []),
        f"    model: {scalar(first.name)}",
        *(f"    {comment(f'model: {scalar(other.name)}')}" for other in others[:5]),
        "    args: []                  # the engine's own flags, passed on unchanged",
        "    memory:",
        f"      reserve: {exact_size(_reserve(group)):<15}# held back on each node",
    ]
    return "\n".join(lines) + "\n"

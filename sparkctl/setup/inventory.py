"""The engines, images and models that a node has, and who holds its GPU. This runs on the node."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from sparkctl.node import artifacts, files, host
from sparkctl.node.trials import answers
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.trials import Trial, Try

DEADLINE = 10.0
MAX_MODELS = 200
DOCKER_VERSION = ("docker", "version", "--format", "{{.Server.Version}}")
# Where each is often built, for when it is not on the PATH.
PROGRAMS = {
    "flare": "flare",
    "vllm": "vllm/.venv/bin",
    "llama-server": "llama.cpp/build/bin",
    "ggml-rpc-server": "llama.cpp/build/bin",
}
HUB = ".cache/huggingface/hub"
GGUF_PLACES = ("models/*.gguf", "models/*/*.gguf", ".cache/llama.cpp/*.gguf", f"{HUB}/*/snapshots/*/*.gguf")
NOT_A_MODEL = re.compile(r"mmproj|ggml-vocab|embed|-(?!00001)\d{5}-of-\d{5}\.gguf", re.IGNORECASE)


@dataclass(frozen=True)
class Model:
    name: str
    """As a profile would give it."""
    kind: str
    """`gguf`, `safetensors` or `core`."""
    size: int
    ranks: tuple[int, ...] = ()
    """The numbers of ranks that a core was prepared for, if Flare could be asked."""


@dataclass(frozen=True)
class Inventory:
    docker: str | None
    """Its version."""
    docker_problem: str | None
    images: tuple[str, ...]
    programs: dict[str, str]
    models: tuple[Model, ...]
    services: dict[str, str]
    """By pid, the unit or container that it belongs to."""


def read_inventory(pids: list[int]) -> Inventory:
    images = host.run(["docker", "images", "--format", "{{.Repository}}:{{.Tag}}"], timeout=DEADLINE)
    version = host.run(DOCKER_VERSION, timeout=DEADLINE).out if images.code == 0 else ""
    programs = dict(_programs())
    with ThreadPoolExecutor(8) as pool:
        found = itertools.islice(_models(), MAX_MODELS)
        models = tuple(pool.map(lambda model: _with_ranks(model, programs.get("flare")), found))
    return Inventory(
        docker=match[0] if (match := re.search(r"\d[\w.]*", version)) else None,
        docker_problem=_docker_problem(images),
        images=tuple(name for name in images.out.split() if "<none>" not in name and images.code == 0),
        programs=programs,
        models=models,
        services={str(pid): service for pid in pids if (service := _service_of(pid))},
    )


def _docker_problem(images: host.Output) -> str | None:
    if "permission denied" in images.err.lower():
        return "not open to this user; run `sudo usermod -aG docker $USER` there"
    return None if images.code == 0 else "not installed" if images.code == 127 else images.complaint


def _programs() -> Iterator[tuple[str, str]]:
    for name, folder in PROGRAMS.items():
        if os.access(Path.home() / folder / name, os.X_OK):
            yield name, f"~/{folder}/{name}"
        elif shutil.which(name, path=host.search_path()):
            yield name, name


def _models() -> Iterator[Model]:
    home = Path.home()
    places = [(file, "gguf") for pattern in GGUF_PLACES for file in home.glob(pattern)]
    configs = filter(_is_chat_model, home.glob("models/*/config.json"))
    places += [(config.parent, "safetensors") for config in configs]
    places += [(folder, "core") for folder in home.glob("cores/*/")]
    for path, kind in sorted(places):
        if not NOT_A_MODEL.search(path.name):
            yield from _if_complete(f"~/{path.relative_to(home)}", kind, ArtifactQuery("model", str(path)))
    for folder in sorted(home.glob(f"{HUB}/models--*")):
        name = folder.name.removeprefix("models--").replace("--", "/", 1)
        if any(map(_is_chat_model, folder.glob("snapshots/*/config.json"))) and not NOT_A_MODEL.search(name):
            yield from _if_complete(name, "safetensors", ArtifactQuery("hub-model", name, str(home / HUB)))


def _with_ranks(model: Model, flare: str | None) -> Model:
    if model.kind != "core" or not (
        program := shutil.which(os.path.expanduser(flare or ""), path=host.search_path())
    ):
        return model
    words = ("inspect", os.path.expanduser(model.name), "--json", "--unverified")
    core = answers.ask(Try(Trial("core", "", program, words))).outcome.core
    return replace(model, ranks=core.sizes if core else ())


def _is_chat_model(config: Path) -> bool:
    settings = files.read_json(config)
    if not isinstance(settings, dict):
        return False
    return bool(re.search("CausalLM|ConditionalGeneration", str(settings.get("architectures", "CausalLM"))))


def _if_complete(name: str, kind: str, need: ArtifactQuery) -> Iterator[Model]:
    found = artifacts.find(need)
    weights = [file for file in found.files if kind == "core" or file.endswith(f".{kind}")]
    with contextlib.suppress(OSError):
        if weights and not found.error and name.isprintable():
            yield Model(name, kind, sum(map(os.path.getsize, weights)))


def _service_of(pid: int) -> str | None:
    cgroups = host.read(Path(f"/proc/{pid}/cgroup")) or ""
    if container := re.search(r"docker[-/]([0-9a-f]{64})", cgroups):
        name = host.run(["docker", "inspect", "--format", "{{.Name}}", container[1]], timeout=DEADLINE)
        return f"container {name.out.strip().lstrip('/') if name.code == 0 else container[1][:12]}"
    if unit := re.search(r"^0::.*/(?!user@)([^/\n]+\.service)$", cgroups, re.MULTILINE):
        return f"{'user unit' if '/user@' in unit[0] else 'unit'} {unit[1]}"
    return None

"""Which folder keeps a rank's compiled kernels, and the variables that lead each compiler there."""

import hashlib
import json
from collections.abc import Iterator

from sparkctl.engines.flags import Variable
from sparkctl.engines.projects import B12X, FLASHINFER, LLAMA, SGLANG, VLLM
from sparkctl.engines.sources import Source
from sparkctl.plan.needs import Needs, found, mounts
from sparkctl.plan.release import Pin, PlacedWorkload
from sparkctl.wire.artifacts import ArtifactQuery
from sparkctl.wire.caches import TUNING, caches_folder
from sparkctl.wire.facts import Facts

SGLANG_ENV = "sglang/srt/environ.py"
# Each variable, with its subfolder and where it was read. XDG_CACHE_HOME would move the models' cache too.
DRIVER = {"CUDA_CACHE_PATH": ("cuda", SGLANG(SGLANG_ENV, "CUDA_CACHE_PATH"))}
PYTORCH = DRIVER | {
    "TRITON_CACHE_DIR": ("triton", SGLANG(SGLANG_ENV, "TRITON_CACHE_DIR")),
    "TORCHINDUCTOR_CACHE_DIR": ("inductor", SGLANG(SGLANG_ENV, "TORCHINDUCTOR_CACHE_DIR")),
}
KERNEL_LIBRARIES = PYTORCH | {
    "FLASHINFER_WORKSPACE_BASE": (
        "flashinfer",
        FLASHINFER("flashinfer/jit/env.py", "FLASHINFER_WORKSPACE_BASE"),
    ),
    "TILELANG_CACHE_DIR": ("tilelang", SGLANG(SGLANG_ENV, "TILELANG_CACHE_DIR")),
    "CUTE_DSL_CACHE_DIR": ("cute", B12X("b12x/_lib/compiler.py", "CUTE_DSL_CACHE_DIR")),
    "TVM_FFI_CACHE_DIR": ("tvm-ffi", Source("spark-arena/sparkrun", "0.4.2", "src/", "TVM_FFI_CACHE_DIR")),
    "B12X_COMPILE_CACHE_DIR": ("b12x", B12X("b12x/_lib/compiler.py", "B12X_COMPILE_CACHE_DIR")),
    "B12X_ROCE_CACHE_DIR": ("b12x-roce", B12X("b12x/comm/roce/_proxy.py", "B12X_ROCE_CACHE_DIR")),
}
TUNING_VARIABLE = "VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR"
COMPILING_ENGINES = {
    "vllm": KERNEL_LIBRARIES
    | {
        "VLLM_CACHE_ROOT": ("vllm", VLLM("vllm/envs.py", "VLLM_CACHE_ROOT")),
        TUNING_VARIABLE: (TUNING, VLLM("vllm/envs.py", TUNING_VARIABLE)),
    },
    "sglang": KERNEL_LIBRARIES | {"SGLANG_CACHE_DIR": ("sglang", SGLANG(SGLANG_ENV, "SGLANG_CACHE_DIR"))},
}
# Natively, these keep their caches in the home, where they last anyway.
IN_A_CONTAINER = {"comfyui": PYTORCH, "command": PYTORCH, "llama.cpp": DRIVER}
RPC_TENSORS = DRIVER | {"LLAMA_CACHE": ("llama.cpp", LLAMA("tools/rpc/rpc-server.cpp", "LLAMA_CACHE"))}


def cache_folder(placed: PlacedWorkload, rank: int, needs: Needs, facts: Facts) -> str | None:
    """Name a rank's cache folder. The model and the flags are not in the name, since each cache tells those apart."""
    settings, pin = placed.of_rank(rank), placed.pins.get(placed.node_names[rank], Pin())
    owner = placed.patch_key(rank) or pin.build
    if _holds_tensors(placed, rank):
        owner = placed.pins.get(placed.node_names[0], Pin()).model
    if not owner or not _variables(placed, rank):
        return None
    # A mount over a source file makes another build of the same image.
    patches = [
        (source, target, found(ArtifactQuery("path", source), facts).content)
        for source, target, _ in (mounts(settings, facts.login) if settings.build.image else ())
        if "-packages/" in target or target.endswith((".py", ".cu", ".cuh", ".h", ".so"))
    ]
    # Two environments can have the same interpreter, or the same script for a program.
    program = None if settings.build.image or not needs.build else needs.build.name
    key = hashlib.sha256(json.dumps([settings.docker.user, patches, program]).encode()).hexdigest()[:12]
    return f"{caches_folder(facts.login.state_dir)}/{owner}/{key}"


def cache_variables(placed: PlacedWorkload, rank: int, folder: str) -> list[Variable]:
    why = "kept on the node, so that the next start is quicker"
    return [
        Variable(name, f"{folder}/{inside}", why) for name, (inside, _) in _variables(placed, rank).items()
    ]


def sources() -> Iterator[tuple[str, Source]]:
    for variables in (*COMPILING_ENGINES.values(), RPC_TENSORS):
        yield from ((f"the cache variable {name}", source) for name, (_, source) in variables.items())


def _holds_tensors(placed: PlacedWorkload, rank: int) -> bool:
    """A llama.cpp worker keeps its share of the model, so that folder comes and goes with the model."""
    return placed.engine.name == "llama.cpp" and placed.is_worker(rank)


def _variables(placed: PlacedWorkload, rank: int) -> dict[str, tuple[str, Source]]:
    if _holds_tensors(placed, rank):
        return RPC_TENSORS
    in_container = IN_A_CONTAINER if placed.of_rank(rank).build.image else {}
    return (COMPILING_ENGINES | in_container).get(placed.engine.name, {})

"""Whether a rank has fallen back to the CPU. Only evidence counts, and the owner may ask for the CPU."""

import re

from sparkctl.config.workload import Workload
from sparkctl.engines.base import words_of
from sparkctl.engines.flags import find
from sparkctl.wire.facts import Facts

# Each with the values that keep the GPU out. They are not by engine, since a `command` may be any of them.
FLAGS = {
    ("--cpu",): r".*",
    ("-ngl", "--gpu-layers", "--n-gpu-layers"): r"0",
    ("--device", "-dev", "-d"): r"(?i)(none|cpu|rpc\d*|,)+",
}
VARIABLES = {
    "CUDA_VISIBLE_DEVICES": r"|-1",
    "LLAMA_ARG_N_GPU_LAYERS": r"0",
    "LLAMA_ARG_DEVICE": r"none",
    "OLLAMA_LLM_LIBRARY": r"cpu.*",
    "VLLM_TARGET_DEVICE": r"cpu",
}
# nvidia-smi puts a word in brackets for a process that it cannot look up.
MAY_BE_LLAMA_CPP = re.compile(r"llama-|ggml|rpc-server|^\[|^$")
REMEDY = 'use a build with CUDA, or put `CUDA_VISIBLE_DEVICES: ""` in `env` if the CPU is what you want'


def asks_for_cpu(settings: Workload) -> bool:
    words = words_of(settings)
    given = [(find(words, *names), pattern) for names, pattern in FLAGS.items()]
    variables = [(settings.env.get(name), pattern) for name, pattern in VARIABLES.items()]
    return any(
        isinstance(value, str) and re.fullmatch(pattern, value) for value, pattern in given + variables
    )


def is_on_gpu(rank: str, facts: Facts) -> bool:
    return any(process.rank == rank for process in facts.gpu.processes or ())


def evidence_of_cpu(settings: Workload, rank: str, facts: Facts, own_word: str | None) -> str | None:
    """`own_word` is the line of the rank's log that says so. llama.cpp needs none: it falls back in silence."""
    if facts.gpu.processes is None or is_on_gpu(rank, facts):
        return None
    if own_word:
        return f'its log says "{" ".join(own_word.split())[:200]}"'
    if settings.engine != "llama.cpp":
        return None
    # A container's processes cannot always be matched with the GPU's.
    unclaimed = [process.name for process in facts.gpu.processes if process.rank is None]
    may_be_its_own = (rank not in facts.rank_memory or MAY_BE_LLAMA_CPP.search(name) for name in unclaimed)
    if settings.build.image and any(may_be_its_own):
        return None
    return "nvidia-smi lists none of its processes"


def verdict(node: str, evidence: str) -> str:
    return f"it runs on the CPU of {node}, not on the GPU: {evidence}; {REMEDY}"

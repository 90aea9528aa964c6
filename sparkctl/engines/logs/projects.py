"""The versions in which the log lines were read.

Each name takes a file, or the nearest folder that is known, and a piece of its text.
"""

from functools import partial

from sparkctl.engines.sources import Source

VLLM = partial(Source, "vllm", "0.36.0")
OLDER_VLLM = partial(Source, "vllm", "0.26.0")
SGLANG = partial(Source, "sglang", "1.0.1")
FLASHINFER = partial(Source, "flashinfer-python", "0.7.8")
B12X = partial(Source, "b12x", "1.5.1")
RAY = partial(Source, "ray", "2.61.0")
NCCL = partial(Source, "nvidia-nccl-cu13", "2.32.7", "nvidia/nccl/lib/libnccl.so.2")
FLARE = partial(Source, "NVIDIA/spark-local-inference", "autumn 2026")
# For a line whose source was not at hand, the public report that shows it stands in the file's place.
REPORT = partial(Source, "a public report", "")
UNRECORDED_REPORT = partial(REPORT, "an owner's log, whose repository was not recorded")
OLLAMA = partial(Source, "ollama/ollama", "0.24.0")
ERRNO = partial(Source, "the C library", "", "strerror")


def _in_llama(file: str, text: str) -> Source:
    """llama.cpp is published as a package only inside this one."""
    return Source("llama-cpp-python", "0.3.38", f"vendor/llama.cpp/{file}", text)


LLAMA = _in_llama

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
NCCL = partial(Source, "NVIDIA/nccl", "2.32.7")
FLARE = partial(Source, "NVIDIA/spark-local-inference", "autumn 2026")
LLAMA = partial(Source, "ggml-org/llama.cpp", "f5e6915c2")
# For a line whose source was not at hand, the public report that shows it stands in the file's place.
REPORT = partial(Source, "a public report", "")
UNRECORDED_REPORT = partial(REPORT, "an owner's log, whose repository was not recorded")
ERRNO = partial(Source, "the C library", "", "strerror")

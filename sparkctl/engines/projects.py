"""The projects whose flags, variables and log lines sparkctl relies on, in the versions that were read."""

from dataclasses import dataclass
from functools import partial

from sparkctl.engines.flags import Option
from sparkctl.engines.sources import Source


@dataclass(frozen=True)
class Project:
    name: str
    version: str
    abbreviates: bool = False

    def __call__(self, file: str, text: str) -> Source:
        """Cite a piece of text in a file, or in the nearest folder that is known."""
        return Source(self.name, self.version, file, text)

    def flag(self, names: str, file: str, text: str = "", *, others: str = "") -> Option:
        """Cite a flag. `text` defaults to its first name in quotes."""
        spelled = tuple(names.split())
        return Option(spelled, self(file, text or f'"{spelled[0]}"'), self.abbreviates, tuple(others.split()))

    def each(self, names: str, file: str, text: str = '"{}"') -> dict[str, Source]:
        """Cite variables or metrics, each of which the file has in the form of `text`."""
        return {name: self(file, text.format(name)) for name in names.split()}


VLLM = Project("vllm", "0.36.0", abbreviates=True)
OLDER_VLLM = Project("vllm", "0.26.0")
SGLANG = Project("sglang", "1.0.1", abbreviates=True)
FLASHINFER = Project("flashinfer-python", "0.7.8")
B12X = Project("b12x", "1.5.1")
RAY = Project("ray", "2.61.0")
NCCL = Project("nvidia-nccl-cu13", "2.32.7")
LIBNCCL = "nvidia/nccl/lib/libnccl.so.2"
LLAMA = Project("ggml-org/llama.cpp", "f5e6915c2")
FLARE = Project("NVIDIA/spark-local-inference", "autumn 2026")
OLLAMA = Project("ollama/ollama", "0.24.0")
# For a line whose source was not at hand, the public report that shows it stands in the file's place.
REPORT = Project("a public report", "")
UNRECORDED_REPORT = partial(REPORT, "an owner's log, whose repository was not recorded")
ERRNO = partial(Project("the C library", ""), "strerror")

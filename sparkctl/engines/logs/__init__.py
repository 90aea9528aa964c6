"""What each engine's log says: its phases, and the lines that explain a failed start."""

from collections.abc import Iterator

from sparkctl.engines.logs import common
from sparkctl.engines.logs.flare import FlareLog
from sparkctl.engines.logs.format import SERVER, Line, LogFormat
from sparkctl.engines.logs.llamacpp import LlamaCppLog
from sparkctl.engines.logs.sglang import SGLangLog
from sparkctl.engines.logs.vllm import VllmLog
from sparkctl.engines.projects import OLLAMA
from sparkctl.engines.sources import Source


class ComfyUILog(LogFormat):
    phases = ((SERVER, Line(Source("Comfy-Org/ComfyUI", "0.3.64", "server.py", "Starting server"))),)


class OllamaLog(LogFormat):
    on_cpu = (
        Line(OLLAMA("discover/types.go", "inference compute"), r'msg="inference compute" id=cpu library=cpu'),
    )


FORMATS: dict[str, LogFormat] = {
    "flare": FlareLog(),
    "vllm": VllmLog(),
    "sglang": SGLangLog(),
    "llama.cpp": LlamaCppLog(),
    "comfyui": ComfyUILog(),
    "ollama": OllamaLog(),
}


def log_format(engine: str) -> LogFormat:
    return FORMATS.get(engine, LogFormat())


def sources() -> Iterator[tuple[str, Source]]:
    """Every line that is relied on, with what it is used for."""
    for engine, known in FORMATS.items():
        yield from ((f"{engine}: {what}", source) for what, source in known.sources())
    for signature in common.SIGNATURES:
        yield from ((f"the signature {signature.name}", source) for source in signature.sources)
    yield from (("a parent's report of its child's end", source) for source in common.CHILD_ENDED)

"""What sparkctl knows about each engine. An engine describes; it never acts."""

from sparkctl.engines.base import Engine
from sparkctl.engines.comfyui import ComfyUI
from sparkctl.engines.command import Command
from sparkctl.engines.external import External
from sparkctl.engines.flare import Flare
from sparkctl.engines.llamacpp import LlamaCpp
from sparkctl.engines.ollama import Ollama
from sparkctl.engines.sglang import SGLang
from sparkctl.engines.vllm import Vllm

ENGINES: dict[str, Engine] = {
    engine.name: engine
    for engine in (Flare(), Vllm(), SGLang(), LlamaCpp(), Ollama(), ComfyUI(), Command(), External())
}

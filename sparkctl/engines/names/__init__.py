"""Every flag, variable and metric that sparkctl derives or looks for, with where it was read.

A module's flags are its `Option` constants, and its variables and metrics are in its `OTHERS`.
`python -m scripts.drift` compares them with the published packages.
"""

from collections.abc import Iterator
from types import ModuleType

from sparkctl.engines.flags import Option
from sparkctl.engines.names import comfyui, flare, libraries, llamacpp, ollama, ray, sglang, vllm
from sparkctl.engines.sources import Source

MODULES = (comfyui, flare, libraries, llamacpp, ollama, ray, sglang, vllm)


def options_of(module: ModuleType) -> list[Option]:
    return [value for value in vars(module).values() if isinstance(value, Option)]


def sources() -> Iterator[tuple[str, Source]]:
    for module in MODULES:
        yield from ((option.name, option.source) for option in options_of(module))
        yield from module.OTHERS.items()

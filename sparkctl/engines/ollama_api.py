"""What a running Ollama says of its models and of its use."""

import json
import re
from typing import Any

# A line of its access log. The requests that only look, as sparkctl's own do, are GET, HEAD and `/api/show`.
_USE = re.compile(r'\[GIN\] .*\| POST +"/(?!api/show)')


def shows_use(line: str) -> bool:
    return _USE.search(line) is not None


def models_in(body: str) -> list[dict[str, Any]] | None:
    """From `/api/tags`, those on its disk, and from `/api/ps`, those that are loaded."""
    try:
        return [model for model in json.loads(body)["models"] or () if isinstance(model, dict)]
    except (ValueError, LookupError, TypeError):
        return None


def has_gpu(loaded: list[dict[str, Any]]) -> bool | None:
    """One model on the GPU shows that it has one, since another may be on the CPU by its own `num_gpu`."""
    sizes = [model.get("size_vram") for model in loaded]
    return any(sizes) if sizes and None not in sizes else None

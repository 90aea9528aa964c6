"""Reads the few things in a model's `config.json` that decide where and how it can be loaded."""

import json
from pathlib import Path
from typing import Any

from sparkctl.node.weights.layout import Model, size_of
from sparkctl.wire.artifacts import ModelConfig

MAX_BYTES = 32 * 2**20
# A model that also sees or hears keeps its language model's settings one or two levels down.
NESTED = ("text_config", "llm_config", "language_config", "thinker_config")


def config_of(model: Model) -> ModelConfig:
    return _read(model.folder / "config.json") if model.path == model.folder else ModelConfig()


def _read(file: Path) -> ModelConfig:
    try:
        is_small = file.is_file() and size_of(file) <= MAX_BYTES
        return parse(json.loads(file.read_text("utf-8")) if is_small else None)
    except (ValueError, RecursionError) as error:
        return ModelConfig(problem=f"is not valid JSON: {error}")
    except OSError:
        return ModelConfig()


def parse(document: object) -> ModelConfig:
    levels = []
    while isinstance(document, dict):
        levels.append(document)
        document = next((document[key] for key in NESTED if isinstance(document.get(key), dict)), None)
    text = levels[-1] if levels else {}
    schemes = (level.get("quantization_config") for level in levels)
    roots = (scheme.get("checkpoint_root") for scheme in schemes if isinstance(scheme, dict))
    return ModelConfig(
        heads=_count(text, "num_attention_heads", "n_head", "n_heads"),
        # Latent attention keeps one compressed KV head, which every rank copies.
        kv_heads=None if text.get("kv_lora_rank") else _count(text, "num_key_value_heads", "num_kv_heads"),
        layers=_count(text, "num_hidden_layers", "n_layer", "n_layers", "num_layers"),
        weights_at=next((root for root in roots if _is_absolute(root)), None),
    )


def _count(settings: dict[str, Any], *names: str) -> int | None:
    return next((value for name in names if type(value := settings.get(name)) is int and value > 0), None)


def _is_absolute(root: object) -> bool:
    return isinstance(root, str) and root.startswith("/") and root.isprintable()

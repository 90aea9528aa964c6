"""Reads the few things in a model's `config.json` that decide where and how it can be loaded."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparkctl.node.weights import gguf
from sparkctl.node.weights.layout import Model, size_of, splits_of
from sparkctl.wire.artifacts import ModelConfig

MAX_BYTES = 32 * 2**20
MAX_LAYERS, MAX_KEYS = 512, 200
# A model that also sees or hears keeps its language model's settings one or two levels down.
NESTED = ("text_config", "llm_config", "language_config", "thinker_config")


def config_of(model: Model) -> ModelConfig:
    return _read(model.folder / "config.json") if model.path == model.folder else ModelConfig()


def with_sizes(model: Model) -> ModelConfig:
    """Add what `fit` needs: the size of the weights, and for a GGUF the settings in its header."""
    config, weights = config_of(model), {}
    # Only regular files, since opening a pipe would never return.
    ggufs = [name for name in model.names if name.endswith(".gguf") and (model.folder / name).is_file()]
    ggufs = [name for name in ggufs if "mmproj" not in name]
    for name in ggufs:
        parts = splits_of(name)
        weights[str(model.folder / parts[0])] = sum(size_of(model.folder / part) for part in parts)
    if usual := loaded_safetensors(model.names):
        weights[str(model.path)] = sum(size_of(model.folder / name) for name in usual)
    elif ggufs:
        weights.setdefault(str(model.path), max(weights.values()))
        with contextlib.suppress(OSError, ValueError), open(model.folder / ggufs[0], "rb") as file:
            config = dataclasses.replace(config, shape=gguf.shape_of(file, os.fstat(file.fileno()).st_size))
    return dataclasses.replace(config, weights=weights)


def loaded_safetensors(names: Sequence[str]) -> list[str]:
    """Leave out the copies for other runtimes, which are in subfolders or in Mistral's own layout."""
    own = [name for name in names if name.endswith(".safetensors") and "/" not in name]
    return [name for name in own if not name.startswith("consolidated")] or own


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
        shape=_shape(levels),
    )


def _shape(levels: list[dict[str, Any]]) -> dict[str, Any]:
    def is_small(value: object) -> bool:
        parts = value if isinstance(value, list) and len(value) <= MAX_LAYERS else [value]
        return all(
            isinstance(part, int) or (isinstance(part, str) and len(part) <= MAX_LAYERS) for part in parts
        )

    pairs = [(key, value) for key, value in (levels[-1] if levels else {}).items() if is_small(value)]
    shape = dict(pairs[:MAX_KEYS])
    if levels and levels[-1].get("block_configs"):  # each layer has a shape of its own
        shape["block_configs"] = True
    for scheme in (level.get("quantization_config") for level in levels):
        if isinstance(scheme, dict) and (scheme.get("kv_cache_scheme") or scheme.get("kv_cache_quant_algo")):
            shape["has_quantized_kv"] = True
    return shape


def _count(settings: dict[str, Any], *names: str) -> int | None:
    return next((value for name in names if type(value := settings.get(name)) is int and value > 0), None)


def _is_absolute(root: object) -> bool:
    return isinstance(root, str) and root.startswith("/") and root.isprintable()

"""A model's card in the shapes of Ollama's `/api/tags` and `/api/show`, by which some clients find models."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

TAGS, SHOW = "/api/tags", "/api/show"
_DETAILS = {"format": "", "family": "", "families": [], "parameter_size": "", "quantization_level": ""}


def context_of(card: dict[str, Any]) -> int | None:
    """llama.cpp gives the context length under `meta`, and others as `max_model_len`."""
    context = card.get("max_model_len") or _inside(card, "meta", "n_ctx")
    return context if isinstance(context, int) else None


def show(card: dict[str, Any], capabilities: Sequence[str]) -> dict[str, Any]:
    context = context_of(card)
    sees = "image" in str(_inside(card, "flare", "input_modalities"))
    info = {"general.name": card["id"], "general.architecture": "sparkctl"}
    return {
        "modified_at": card["created_at"],
        "details": _DETAILS,
        "capabilities": list(dict.fromkeys([*capabilities, *(["vision"] if sees else [])])),
        "model_info": info | ({"sparkctl.context_length": context} if context else {}),
    }


def tag(card: dict[str, Any], capabilities: Sequence[str]) -> dict[str, Any]:
    """Return a model's entry in the list. Clients cache the answer of `show` until this digest changes."""
    shown = show(card, capabilities)
    facts = json.dumps([shown["capabilities"], shown["model_info"]])
    return {
        "name": card["id"],
        "model": card["id"],
        "modified_at": card["created_at"],
        "size": 0,
        "digest": hashlib.sha256(facts.encode()).hexdigest(),
        "details": _DETAILS,
    }


def _inside(card: dict[str, Any], section: str, name: str) -> object:
    return card[section].get(name) if isinstance(card.get(section), dict) else None

"""How the name that a client asks by is matched with a pattern, and with a server's own models."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

# Ollama takes a name without a tag to mean this one.
USUAL_TAG = ":latest"


def is_pattern(alias: str) -> bool:
    return "*" in alias


def shown_names(workload: str, aliases: Iterable[str]) -> list[str]:
    return [alias for alias in aliases if not is_pattern(alias)] or [workload]


def matches(name: str, aliases: Iterable[str]) -> bool:
    """Return True if the name fits a pattern. Only `*` is special, since brackets occur in models' names."""
    patterns = (alias.replace("[", "[[]").replace("?", "[?]") for alias in aliases if is_pattern(alias))
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def listed(name: str | None, cards: Mapping[str, object]) -> str | None:
    return next((own for own in (name, f"{name}{USUAL_TAG}") if name and own in cards), None)


def main_model(cards: Mapping[str, Mapping[str, Any]]) -> str | None:
    """Return the oldest model, so that a model or an adapter which is added later does not take its place."""

    def age(name: str) -> int:
        created = cards[name].get("created")
        return created if isinstance(created, int) else 0

    return min(cards, key=age, default=None)


def is_same_model(name: str, model: str | None) -> bool:
    return model is not None and name.removesuffix(USUAL_TAG) == model.removesuffix(USUAL_TAG)

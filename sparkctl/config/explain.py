"""Checks a tree against its settings, and says what is wrong in the file's own terms."""

import re
import typing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sparkctl.config.document import KeyPath, Mapping, locate
from sparkctl.config.typography import SPACES
from sparkctl.config.values import SettingError, described
from sparkctl.errors import ConfigError, suggest
from sparkctl.text import INVISIBLE

Model = TypeVar("Model", bound=BaseModel)
MAX_SHOWN = 10
OWN_KEYS = "x-"
"""The owner's own top-level keys start with this. They are a place for anchors, as in a Compose file."""
EXPECTED = {
    "int": "a whole number",
    "bool": "true or false",
    "string": "text",
    "tuple": "a list",
    "dict": "`key: value` lines",
    "model": "`key: value` lines",
}


def validate(model: type[Model], tree: Mapping) -> Model:
    try:
        return model.model_validate({key: tree[key] for key in tree if not key.startswith(OWN_KEYS)})
    except ValidationError as error:
        details = error.errors()
        # A misspelt key is also a missing one, and a list of bad items also too short.
        causes = [item for item in details if item["type"] not in ("missing", "too_short")] or details
        problems = [complain(tree, *_explain(model, tree, item)) for item in causes[:MAX_SHOWN]]
        raise ConfigError("\n".join(dict.fromkeys(problems))) from None


def complain(tree: Mapping, path: KeyPath, message: str) -> str:
    dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
    return ": ".join(filter(None, [str(locate(tree, path)), _visible(dotted), _visible(message)]))


def _visible(text: str) -> str:
    """Spell out invisible characters, so that a wrong word does not look like the right one."""
    return re.sub(f"[{SPACES}{INVISIBLE}\xad]", lambda match: f"<U+{ord(match[0]):04X}>", text)


def _explain(model: type[BaseModel], tree: Mapping, error: ErrorDetails) -> tuple[KeyPath, str]:
    path = tuple(step for step in error["loc"] if step != "[key]")
    kind, context = error["type"], error.get("ctx", {})
    if isinstance(cause := context.get("error"), Exception):
        return (*path, *(cause.path if isinstance(cause, SettingError) else ())), str(cause)
    workloads = [name for name in tree.get("workloads") or () if isinstance(name, str)]
    if kind == "extra_forbidden" and len(path) == 1 and path[0] in workloads:
        return path, f'unknown key; did you mean "workloads.{path[0]}"?'
    if kind == "missing" and path[-1] == "engine" and (others := set(workloads) - {path[-2]}):
        return path[:-1], f"`engine` is missing; to change another workload, {suggest(str(path[-2]), others)}"
    if kind == "extra_forbidden":
        return path, f"unknown key; {suggest(str(path[-1]), _keys_at(model, path[:-1]))}"
    if kind == "missing":
        return path[:-1], f"`{path[-1]}` is missing"
    if kind == "too_short":
        return path, "cannot be empty"
    if kind == "too_long":
        return path, f"has more than {context['max_length']} entries"
    if kind in ("greater_than_equal", "less_than_equal"):
        limit = f"at least {context['ge']}" if "ge" in context else f"at most {context['le']}"
        return path, f"must be {limit}, not {error['input']}"
    if expected := EXPECTED.get(kind.partition("_")[0]):
        return path, f"expected {expected}, not {described(error['input'])}"
    return path, error["msg"]


def _keys_at(kind: Any, path: KeyPath) -> list[str]:
    """List the keys that the settings at `path` take."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
        return _keys_at(fields.get(str(path[0])), path[1:]) if path else list(fields)
    below = path[1:] if typing.get_origin(kind) in (dict, tuple) else path
    return [key for inner in typing.get_args(kind) for key in _keys_at(inner, below)]

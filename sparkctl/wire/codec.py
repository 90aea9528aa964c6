"""Dataclasses to JSON values and back, led by their annotations."""

import dataclasses
import enum
import functools
import types
import typing
from typing import Any, TypeVar, cast

T = TypeVar("T")


def key_of(field: str) -> str:
    """A field whose JSON key is a Python keyword, such as `from`, has `_` after its name."""
    return field.removesuffix("_")


def encode(value: object) -> Any:
    if dataclasses.is_dataclass(value):
        return {key_of(field.name): encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return value


def decode(kind: type[T], value: Any) -> T:
    """Unknown keys are ignored, so that a record can gain fields."""
    return cast(T, _decode(kind, value))


def _decode(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _decode(arguments[0], value)
    if origin is tuple:
        return tuple(_decode(arguments[0], item) for item in value)
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = _fields(kind)
        return kind(**{name: _decode(hint, value[key]) for key, name, hint in fields if key in value})
    return kind(value) if isinstance(kind, enum.EnumMeta) else value


@functools.cache
def _fields(kind: type) -> list[tuple[str, str, Any]]:
    return [(key_of(name), name, hint) for name, hint in typing.get_type_hints(kind).items()]

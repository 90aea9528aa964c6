"""Dataclasses to JSON values and back, led by their annotations."""

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")
Decoder = Callable[[Any], Any]


class Encoded(dict[str, Any]):
    """It holds only JSON values, so one that goes to many readers is not looked through again for each."""


PLAIN = frozenset([str, int, float, bool, types.NoneType, Encoded])


def key_of(field: str) -> str:
    """A field whose JSON key is a Python keyword, such as `from`, has `_` after its name."""
    return field.removesuffix("_")


def encode(value: object) -> Any:
    kind: type = type(value)
    if kind in PLAIN:
        return value
    if dataclasses.is_dataclass(kind):
        return {key: encode(getattr(value, name)) for key, name in _keys(kind)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return value


def decode(kind: type[T], value: Any) -> T:
    """Unknown keys are ignored, so that a record can gain fields."""
    return cast(T, _decode(_decoder(cast(Any, kind)), value))


def _decode(decoder: Decoder | None, value: Any) -> Any:
    return value if decoder is None or value is None else decoder(value)


@functools.cache
def _decoder(kind: Any) -> Decoder | None:
    """Read an annotation once, since that costs more than the decoding. A plain value needs no decoder."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _decoder(arguments[0])
    if origin is tuple:
        each = _decoder(arguments[0])
        return (lambda value: tuple(_decode(each, item) for item in value)) if each else tuple
    if origin is dict:
        each = _decoder(arguments[1])
        return lambda value: {key: _decode(each, item) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return lambda value: kind(
            **{name: _decode(own, value[key]) for key, name, own in _fields(kind) if key in value}
        )
    return kind if isinstance(kind, enum.EnumMeta) else None


@functools.cache
def _fields(kind: type) -> list[tuple[str, str, Decoder | None]]:
    return [(key_of(name), name, _decoder(hint)) for name, hint in typing.get_type_hints(kind).items()]


@functools.cache
def _keys(kind: type) -> list[tuple[str, str]]:
    return [(key_of(field.name), field.name) for field in dataclasses.fields(kind)]

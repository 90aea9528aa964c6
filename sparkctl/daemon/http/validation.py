"""Makes a route's request of what a client has sent, or refuses it."""

import functools
import json
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

import pydantic

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.api.routes import ROUTES, api_type
from sparkctl.documents import Document
from sparkctl.wire.codec import key_of

CONFIG = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, alias_generator=key_of)
ERRORS_SHOWN = 3


def parse_body(data: bytes) -> Document:
    try:
        body = json.loads(data) if data.strip() else {}
    except (ValueError, RecursionError) as error:
        raise _invalid(f"its body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise _invalid("its body must be a JSON object")
    return body


def from_json(name: str, fields: Document, path: Iterable[tuple[str, str]] = ()) -> Any:
    """Nothing is converted, so "false" is no boolean. Only the parts of the path are read as text."""
    in_path = {key: _path_value(name, key, text) for key, text in path}
    try:
        data = json.dumps([fields | in_path], ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        before = error.object[max(0, error.start - 30) : error.start]
        raise _invalid(f"it has text that is not UTF-8, after `{before}`") from None
    return _checked(name, fields, lambda adapter: adapter.validate_json(data, strict=True))


def from_text(name: str, pairs: Iterable[tuple[str, str]]) -> Any:
    """Read a path's parts and a query. A list is given by repeating its key."""
    fields: Document = {}
    for key, text in pairs:
        if typing.get_origin(field_types(name).get(key)) is tuple:
            fields.setdefault(key, []).append(text)
        elif key in fields:
            raise _invalid(f"`{key}` is given twice")
        else:
            fields[key] = text
    return _checked(name, fields, lambda adapter: adapter.validate_python([fields]))


@functools.cache
def field_types(name: str) -> dict[str, Any]:
    """Return the type of each key of a route's request."""
    hints = typing.get_type_hints(api_type(request)) if (request := ROUTES[name].request) else {}
    return {key_of(field): hint for field, hint in hints.items()}


@functools.cache
def _adapter(request: str) -> pydantic.TypeAdapter[Any]:
    # Pydantic applies a configuration to a plain dataclass only when it is inside another type.
    wrapped: Any = types.GenericAlias(list, api_type(request))
    return pydantic.TypeAdapter(wrapped, config=CONFIG)


def _checked(name: str, fields: Document, validate: Callable[[pydantic.TypeAdapter[Any]], Any]) -> Any:
    if unknown := sorted(fields.keys() - field_types(name).keys()):
        known = ", ".join(field_types(name)) or "none"
        raise _invalid(f"`{unknown[0]}` is not one of its keys, which are: {known}")
    if (request := ROUTES[name].request) is None:
        return None
    try:
        return validate(_adapter(request))[0]
    except pydantic.ValidationError as error:
        raise _invalid("; ".join(map(_described, error.errors()[:ERRORS_SHOWN]))) from None


def _path_value(name: str, key: str, text: str) -> object:
    is_number = field_types(name)[key] is int and text.isascii() and text.isdigit() and len(text) < 30
    return int(text) if is_number else text


def _described(error: Any) -> str:
    place, text = ".".join(map(str, error["loc"][1:])), error["msg"].removeprefix("Value error, ")
    text = text[0].lower() + text[1:]
    return f"`{place}`: {text}" if place else text


def _invalid(reason: str) -> ApiError:
    return ApiError(ErrorCode.INVALID_REQUEST, f"the request is not valid: {reason}")

"""The kinds of value that settings take. Each reads what a person types, and its own stored form."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    WithJsonSchema,
)

from sparkctl import units
from sparkctl.config.document import KeyPath
from sparkctl.config.typography import CURLY_QUOTES, plain_spaces
from sparkctl.errors import suggest

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
Schema = dict[str, Any]
TEXT: Schema = {"title": "text", "type": ["string", "number", "boolean"]}
TEXTS: Schema = {"type": "array", "items": TEXT}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True, defer_build=True)


class SettingError(ValueError):
    """A mistake in a setting at or below the one being checked."""

    def __init__(self, path: KeyPath, message: str) -> None:
        super().__init__(message)
        self.path = path


def described(value: object) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    return "nothing" if value is None else f'"{value}"'


def typed_as(title: str, *forms: Schema) -> WithJsonSchema:
    """Say what an editor should accept for a setting, and what the reference calls it."""
    return WithJsonSchema((forms[0] if len(forms) == 1 else {"anyOf": list(forms)}) | {"title": title})


def any_case(pattern: str) -> str:
    """Make a pattern match either case, since a schema's patterns have no flags."""
    return re.sub(r"(?<!\\)[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)


def _text_like(pattern: str) -> Schema:
    return {"type": "string", "pattern": rf"^\s*(?:{any_case(pattern)})\s*$"}


def _from_text(parse: Callable[[str], Any], expected: str) -> BeforeValidator:
    def read(value: object) -> Any:
        if isinstance(value, int | float):  # parsed already, since files give only text
            return value
        if not isinstance(value, str):
            raise ValueError(f"expected {expected}, not {described(value)}")
        return parse(value)

    return BeforeValidator(read)


def one_of(choices: Iterable[str], **other_spellings: str) -> GetPydanticSchema:
    names = tuple(choices)
    spellings = {_letters(name): name for name in names} | other_spellings

    def choose(value: str) -> str:
        if (word := spellings.get(_letters(value))) is None:
            raise ValueError(f'"{value}" is not known; {suggest(value, names)}')
        return word

    loosely = "|".join(re.sub(r"[\W_]", "[-_. ]?", name) for name in (*names, *other_spellings))
    typed = typed_as(", ".join(f"`{name}`" for name in names), {"enum": list(names)}, _text_like(loosely))
    reader = _from_text(choose, f"one of {', '.join(names)}")
    return GetPydanticSchema(reader.__get_pydantic_core_schema__, typed.__get_pydantic_json_schema__)


def _letters(word: str) -> str:
    """Keep only the letters and digits, in lower case, so that `always_on` equals `Always-On`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", word).lower())


def check_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError(f'"{name}" cannot be a name: use up to 63 letters, digits, ".", "_" and "-"')
    return name


def _comparison(text: str) -> str:
    """Check and normalise a comparison. A bare figure means at least that much."""
    written = re.sub(r"(?<=\d)_(?=\d)", "", plain_spaces(text).strip()).replace("≥", ">=").replace("≤", "<=")
    written = f">={written}" if written[:1].isdigit() else written
    try:
        SpecifierSet(written or "?")
    except InvalidSpecifier:
        raise ValueError(f'expected a comparison such as ">=580.178" or ">=3,<5", not "{text}"') from None
    return written


def _count_comparison(text: str) -> str:
    suffixed = r"(?i)\d[\d_.]*\s*[km]i?"
    try:
        return _comparison(re.sub(suffixed, lambda one: str(units.parse_count(one[0])), plain_spaces(text)))
    except ValueError:
        raise ValueError(f'expected a comparison such as ">=3M" or ">=500k,<2M", not "{text}"') from None


def _controller_file(value: str) -> str:
    """Resolve a path from the folder of the file that names it."""
    where = getattr(value, "where", None)
    folder = Path(where.file).parent if where and where.line else Path.cwd()
    return os.path.abspath(folder / os.path.expanduser(value))


def as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("cannot be empty")
    if value[0] in CURLY_QUOTES:
        raise ValueError(f'{value} starts with a curly quote that has no partner; use "straight" ones')
    return value


def _format_version(version: int) -> int:
    if version != 1:
        raise ValueError(f"this sparkctl reads version 1, not {version}; upgrade sparkctl")
    return version


Size = Annotated[
    int,
    _from_text(units.parse_size, "a size"),
    PlainSerializer(units.exact_size),
    typed_as("size", _text_like(units.SIZE)),
]
Time = Annotated[
    float,
    _from_text(units.parse_time, "a time"),
    PlainSerializer(units.exact_time),
    typed_as("time", _text_like(units.TIME)),
]
Word = Annotated[str, AfterValidator(_not_blank)]
Words = Annotated[tuple[Word, ...], BeforeValidator(as_list), typed_as("text or list", TEXTS, TEXT)]
Name = Annotated[str, AfterValidator(check_name), typed_as("name", TEXT | {"pattern": f"^{NAME}$"})]
Port = Annotated[int, Field(ge=1, le=65535)]
Comparison = Annotated[
    str,
    _from_text(_comparison, 'a comparison such as ">=580.178"'),
    typed_as("comparison", TEXT | {"pattern": r"^\s*[0-9<>=!~≥≤]"}),
]
CountComparison = Annotated[
    str,
    _from_text(_count_comparison, 'a comparison such as ">=3M"'),
    typed_as("comparison", TEXT | {"pattern": r"^\s*[0-9<>=!~≥≤]"}),
]
Count = Annotated[
    int,
    _from_text(units.parse_count, "a count"),
    typed_as("count", {"type": "integer"}, _text_like(units.COUNT)),
]
ControllerFile = Annotated[str, _from_text(_controller_file, "a file's path"), typed_as("file", TEXT)]
Version = Annotated[int, AfterValidator(_format_version)]

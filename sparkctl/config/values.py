"""The kinds of value that settings take. Each reads what a person types, and its own stored form."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from sparkctl import units
from sparkctl.config.document import KeyPath
from sparkctl.config.typography import CURLY_QUOTES, plain_spaces
from sparkctl.errors import suggest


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


def _from_text(parse: Callable[[str], Any], expected: str) -> BeforeValidator:
    def read(value: object) -> Any:
        if isinstance(value, int | float):  # parsed already, since files give only text
            return value
        if not isinstance(value, str):
            raise ValueError(f"expected {expected}, not {described(value)}")
        return parse(value)

    return BeforeValidator(read)


def one_of(choices: Iterable[str], **other_spellings: str) -> BeforeValidator:
    names = tuple(choices)
    spellings = {_letters(name): name for name in names} | other_spellings

    def choose(value: str) -> str:
        if (word := spellings.get(_letters(value))) is None:
            raise ValueError(f'"{value}" is not known; {suggest(value, names)}')
        return word

    return _from_text(choose, f"one of {', '.join(names)}")


def _letters(word: str) -> str:
    """What `vLLM` and `vllm`, or `always_on` and `Always-On`, have in common."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", word).lower())


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise ValueError(f'"{name}" cannot be a name: use up to 63 letters, digits, ".", "_" and "-"')
    return name


def _comparison(text: str) -> str:
    """A bare figure means at least that much."""
    written = re.sub(r"(?<=\d)_(?=\d)", "", plain_spaces(text).strip()).replace("≥", ">=").replace("≤", "<=")
    written = f">={written}" if written[:1].isdigit() else written
    try:
        SpecifierSet(written or "?")
    except InvalidSpecifier:
        raise ValueError(f'expected a comparison such as ">=580.178" or ">=3,<5", not "{text}"') from None
    return written


def _controller_file(value: str) -> str:
    """Relative to the file that names it."""
    where = getattr(value, "where", None)
    folder = Path(where.file).parent if where and where.line else Path.cwd()
    return os.path.abspath(folder / os.path.expanduser(value))


def _listed(value: object) -> object:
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


Size = Annotated[int, _from_text(units.parse_size, "a size"), PlainSerializer(units.exact_size)]
Time = Annotated[float, _from_text(units.parse_time, "a time"), PlainSerializer(units.exact_time)]
Word = Annotated[str, AfterValidator(_not_blank)]
Words = Annotated[tuple[Word, ...], BeforeValidator(_listed)]
Name = Annotated[str, AfterValidator(check_name)]
Port = Annotated[int, Field(ge=1, le=65535)]
Comparison = Annotated[str, _from_text(_comparison, 'a comparison such as ">=580.178"')]
ControllerFile = Annotated[str, _from_text(_controller_file, "a file's path")]
Version = Annotated[int, AfterValidator(_format_version)]

"""Command-line parsing that refuses what the real engine would, in the words of its own parser."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .rank import Failure

Converter = Callable[[str], Any]
Table = Mapping[str, Converter | None]  # "-m --model" -> its converter, or None for a switch


class Dialect(NamedTuple):
    unknown: str
    missing: str
    invalid: str
    exit_code: int
    takes_equals: bool
    takes_dashed_values: bool
    abbreviates: bool = False


ARGPARSE = Dialect(
    "{program}: error: unrecognized arguments: {flag}",
    "{program}: error: argument {flag}: expected one argument",
    "{program}: error: argument {flag}: invalid value: {value!r}",
    exit_code=2,
    takes_equals=True,
    takes_dashed_values=False,
    abbreviates=True,
)
CLAP = Dialect(
    "error: unexpected argument '{flag}' found",
    "error: a value is required for '{flag}' but none was supplied",
    "error: invalid value '{value}' for '{flag}'",
    exit_code=2,
    takes_equals=True,
    takes_dashed_values=False,
)
LLAMA = Dialect(
    "error: invalid argument: {flag}",
    'error while handling argument "{flag}": expected value for argument',
    'error while handling argument "{flag}": invalid value: {value}',
    exit_code=1,
    takes_equals=False,
    takes_dashed_values=True,
)


def parse(
    program: str, dialect: Dialect, table: Table, words: list[str], positionals: int = 0
) -> tuple[dict[str, Any], list[str]]:
    """Returns the flags, each under its last spelling in the table, and the other words."""
    known = {name: (names.split()[-1], convert) for names, convert in table.items() for name in names.split()}
    flags: dict[str, Any] = {}
    others: list[str] = []
    left = list(words)

    def refuse(template: str, flag: str, value: str = "") -> Failure:
        return Failure(template.format(program=program, flag=flag, value=value), dialect.exit_code)

    while left:
        word = left.pop(0)
        if not word.startswith("-") and len(others) < positionals:
            others.append(word)
            continue
        flag, equals, value = word.partition("=") if dialect.takes_equals else (word, "", "")
        if dialect.abbreviates and flag.startswith("--") and flag not in known:
            fitting = {known[name][0] for name in known if name.startswith(flag)}
            flag = fitting.pop() if len(fitting) == 1 else flag
        if flag not in known or (equals and known[flag][1] is None):
            raise refuse(dialect.unknown, word)
        name, convert = known[flag]
        if convert is None:
            flags[name] = True
            continue
        if not equals:
            if not left or not _is_value(dialect, left[0]):
                raise refuse(dialect.missing, flag)
            value = left.pop(0)
        try:
            flags[name] = convert(value)
        except ValueError:
            raise refuse(dialect.invalid, flag, value) from None
    return flags, others


def _is_value(dialect: Dialect, word: str) -> bool:
    negative_number = dialect is ARGPARSE and word[1:].isdigit()
    return dialect.takes_dashed_values or not word.startswith("-") or negative_number


def peek_rank(words: list[str], flag: str) -> int:
    """The rank, for the record, which is written before anything can be refused."""
    parts = [part for word in words for part in word.split("=", 1)]
    values = [parts[at + 1] for at, part in enumerate(parts[:-1]) if part == flag]
    return int(values[-1]) if values and values[-1].isdecimal() else 0


def each(converter: Converter | None, names: str) -> Table:
    return dict.fromkeys(names.split(), converter)


def one_of(*choices: str) -> Converter:
    return lambda text: choices[choices.index(text)]


def json_object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError(text)
    return value


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def port(text: str) -> int:
    if not 0 < int(text) < 65536:
        raise ValueError(text)
    return int(text)


def endpoint(text: str) -> tuple[str, int]:
    host, number = text.split(":")
    return host, port(number)


def fraction(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise ValueError(text)
    return float(text)

"""The settings of each row that `--vary` asks for."""

import itertools
import math
from collections.abc import Sequence

from sparkctl.errors import ConfigError

MAX_ROWS = 64


def values_in(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes, so that a value may be a list."""
    values, depth, quote = [""], 0, ""
    for letter in text:
        if letter == "," and not depth and not quote:
            values.append("")
            continue
        if quote:
            quote = "" if letter == quote else quote
        elif letter in "\"'" and values[-1].rstrip()[-1:] in ("", "[", "{", ",", ":"):
            quote = letter
        else:
            depth += (letter in "[{") - (letter in "]}" and depth > 0)
        values[-1] += letter
    return [value.strip() for value in values]


def variations(vary: Sequence[str], profiles: int, releases: int) -> list[tuple[str, ...]]:
    """List every combination, with the last key changing fastest."""
    choices: dict[str, list[str]] = {}
    for option in vary:
        key, _, text = option.partition("=")
        if not (key := key.strip()) or not all(values := values_in(text)):
            raise ConfigError(f'--vary "{option}": expected KEY=V1,V2, such as memory.reserve=16GiB,28GiB')
        if key in choices:
            raise ConfigError(f"--vary {key} is given twice; list all its values in one")
        choices[key] = [f"{key}={value}" for value in dict.fromkeys(values)]
    if (rows := profiles * math.prod(map(len, choices.values())) + releases) > MAX_ROWS:
        raise ConfigError(f"that makes {rows:,} rows, and `compare` takes at most {MAX_ROWS}; split it up")
    return list(itertools.product(*choices.values()))

"""A profile's text, laid out as a person would write it: the notes first, and a flag to a line."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

import yaml

from sparkctl.config.document import NULLS
from sparkctl.recipes.convert import Conversion

ORIGIN = "# Imported from "
COMMENT_ITEM = textwrap.TextWrapper(
    110, initial_indent="#   - ", subsequent_indent="#     ", break_long_words=False, break_on_hyphens=False
)
PLAIN = re.compile(r"(?!-+$)[\w/~.-]([\w/.=+@-]|:(?=[\w/]))*", re.ASCII)
PROSE = re.compile(r"\w[\w ,.()/+=—-]*[\w.)]")
MAX_INLINE_LIST_LENGTH = 80


def profile_text(conversion: Conversion, source: str) -> str:
    lines = [ORIGIN + one_line(source)]
    for heading, remarks in (("Read before `up`:", conversion.warnings), ("Notes:", conversion.notes)):
        lines += ["#", f"# {heading}"] if remarks else []
        for remark in remarks:
            lines += COMMENT_ITEM.wrap(one_line(remark))
    return "\n".join([*lines, *_mapping(conversion.profile, ""), ""])


def one_line(text: str) -> str:
    """Join text into one printable line, so that it cannot end a comment."""
    return "".join(one if one.isprintable() else " " for one in " ".join(text.split()))


def _mapping(settings: dict[str, Any], indent: str) -> Iterator[str]:
    for key, value in settings.items():
        start = f"{indent}{_scalar(key)}:"
        if isinstance(value, dict):
            yield start
            yield from _mapping(value, indent + "  ")
        elif not isinstance(value, list):
            yield f"{start} {_scalar(value, PROSE if key == 'description' else PLAIN)}"
        else:
            yield from _list(key, value, indent)


def _list(key: str, words: list[str], indent: str) -> list[str]:
    start = f"{indent}{_scalar(key)}:"
    inline = f"{start} [{', '.join(map(_scalar, words))}]"
    if len(inline) <= MAX_INLINE_LIST_LENGTH and "\\n" not in inline:
        return [inline]
    if key in ("mods", "mounts") or any("\n" in word for word in words):
        return [start, *(line for word in words for line in _item(word, indent + "  "))]
    rows = (f"{indent}  {', '.join(map(_scalar, row))}," for row in _rows(words))
    return [f"{start} [", *rows, f"{indent}]"]


def _rows(words: list[str]) -> list[list[str]]:
    rows: list[list[str]] = []
    for word in words:
        if not rows or re.match(r"--?[A-Za-z]", word):
            rows.append([])
        rows[-1].append(word)
    return rows


def _item(word: str, indent: str) -> Iterator[str]:
    lines = word.removesuffix("\n").split("\n")
    if len(lines) > 1 and lines[0][:1].strip() and lines[-1].strip() and all(map(_is_readable, lines)):
        yield f"{indent}- |{'' if word.endswith(chr(10)) else '-'}"
        yield from (f"{indent}  {line}" if line else "" for line in lines)
    else:
        yield f"{indent}- {_scalar(word)}"


def _is_readable(text: str) -> bool:
    return text.isascii() and text.replace("\t", " ").isprintable()


def _scalar(value: object, unquoted: re.Pattern[str] = PLAIN) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if unquoted.fullmatch(text) and text not in NULLS:
        return text
    style = "'" if '"' in text and _is_readable(text) else '"'
    # What looks like a slip in typing is escaped, so that the reader takes it as meant.
    as_is = not re.search("[\u2018-\u201f]", text) and text.isprintable()
    return yaml.safe_dump(text, default_style=style, width=2**30, allow_unicode=as_is).rstrip("\n")

"""A text file, however it was saved."""

import codecs
import re

from sparkctl.errors import ConfigError

INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff"
"""Marks of no width, which come along with text that is copied from a page."""
# UTF-32's first, since one of them begins like UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def decode_text(data: bytes, file: str) -> str:
    """Without byte-order marks, and with each line ending in a newline alone."""
    if data.startswith(b"{\\rtf"):
        raise ConfigError(f"{file}:1: this is rich text; save the file as plain text")
    encoding = _encoding(data)
    try:
        # Files that were joined have a mark each.
        return re.sub("^\ufeff+", "", with_newlines(data.decode(encoding)), flags=re.MULTILINE)
    except UnicodeDecodeError as error:
        line = with_newlines(data[: error.start].decode(encoding)).count("\n") + 1
        raise ConfigError(
            f"{file}:{line}: this is not UTF-8 or UTF-16 text; save the file as UTF-8"
        ) from error


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    if marked := next((name for mark, name in _MARKS.items() if data.startswith(mark)), None):
        return marked
    # UTF-16 without a mark: most characters are ASCII, so one of their two bytes is zero.
    for name, high, low in (("utf-16-le", data[1::2], data[::2]), ("utf-16-be", data[::2], data[1::2])):
        if len(high) == len(low) and high.count(0) > len(high) / 2 > low.count(0):
            return name
    return "utf-8"

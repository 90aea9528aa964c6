"""Reads text files that were saved as UTF-8, UTF-16 or UTF-32."""

import json
import re

from sparkctl.errors import ConfigError

INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff"
"""Marks of no width, which come along with text that is copied from a page."""


def decode_text(data: bytes, file: str) -> str:
    """Return the text without byte-order marks, and with each line ending in a newline alone."""
    if data.startswith(b"{\\rtf"):
        raise ConfigError(f"{file}:1: this is rich text; save the file as plain text")
    encoding = json.detect_encoding(data)
    if encoding == "utf-8" and data.count(0) > len(data) / 4:
        # It looks only at the first character, and UTF-16 without a mark may begin with a curly quote.
        encoding = json.detect_encoding(data[data.index(0) // 2 * 2 :][:2])
    try:
        # Files that were joined have a mark each.
        return re.sub("^\ufeff+", "", with_newlines(data.decode(encoding)), flags=re.MULTILINE)
    except UnicodeDecodeError as error:
        line = with_newlines(error.object[: error.start].decode(error.encoding)).count("\n") + 1
        message = f"{file}:{line}: this is not UTF-8 or UTF-16 text; save the file as UTF-8"
        raise ConfigError(message) from error


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")

"""What a web page or a word processor makes of spaces, quotes and dashes."""

import re

from sparkctl.text import INVISIBLE, with_newlines

SPACES = "\xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
# With the primes, which stand for a closing quote after a digit.
DOUBLE_QUOTES = "\u201c\u201d\u201e\u2033"
SINGLE_QUOTES = "\u2018\u2019\u201a\u2032"
CURLY_QUOTES = DOUBLE_QUOTES + SINGLE_QUOTES

IN_CURLY_QUOTES = (
    rf"""[{DOUBLE_QUOTES}](?:\\.|[^{DOUBLE_QUOTES}"\\\n])*+[{DOUBLE_QUOTES}"]"""
    rf"""|[{SINGLE_QUOTES}](?:[{SINGLE_QUOTES}']{{2}}|[^{SINGLE_QUOTES}'\n])*+[{SINGLE_QUOTES}']"""
)
LONG_DASH_FLAG = re.compile(r"(?:-?[\u2010-\u2015\u2212]-?)[A-Za-z][\w.\u2010\u2011-]*(?:=.*)?")
"""Whether the dash was one hyphen or two cannot be told."""

_PLAIN_SPACES = str.maketrans(dict.fromkeys(SPACES, " "))
_STRAIGHT = str.maketrans(dict.fromkeys(DOUBLE_QUOTES, '"') | dict.fromkeys(SINGLE_QUOTES, "'"))


def plain_spaces(text: str) -> str:
    return text.translate(_PLAIN_SPACES)


def straightened(text: str) -> str:
    """Straighten all curly quotes, since whatever curled those around a text also curled those inside it."""
    return text.translate(_STRAIGHT)


def unwrapped(source: str) -> str:
    """Remove the marks and code fences that come with text copied from a page. Every line keeps its number."""
    source = re.sub(f"(?m)^[{INVISIBLE}]+|(?<![{INVISIBLE}])[{INVISIBLE}]++$", "", with_newlines(source))
    fenced = re.fullmatch(r"(?s)(\s*+)```\w*[^\S\n]*(\n.*)```", source.rstrip())
    return fenced[1] + fenced[2].rstrip(" ") if fenced else source

"""Splits a command into the words that bash would pass, where that takes no shell."""

import re

from sparkctl.recipes.recipe import Unconvertible
from sparkctl.recipes.template import Rendered, plain

TOKEN = re.compile(
    r"""(?P<joint>\\\n) | (?P<blank>[ \t\xa0]+) | (?P<end>\n) | \\(?P<escaped>.)
    | '(?P<single>[^']*)' | "(?P<double>(?:\\.|[^"\\])*)" | (?P<bare>[^'"\\ \t\xa0\n]+)""",
    re.VERBOSE | re.DOTALL,
)
COMMENT = re.compile(r"#[^\n]*")
# On a word's unquoted part: operators, variables, the home, brace lists, and patterns that name files.
NEEDS_A_SHELL = re.compile(r"[$`;&|<>()]|^~|^\w+=(.*:)?~|\{.*(,|\.\.).*\}|/.*[*?\[]|[*?\[].*/|^\*\.")
TYPOGRAPHY = re.compile(r"[“”‘’]|^[–—]")  # noqa: RUF001


def split(command: Rendered) -> list[Rendered] | None:
    """Split a command into words. Return None for several commands, or words that only a shell can work out."""
    text = plain(command)
    words: list[Rendered] = []
    unquoted: list[str] = []
    position, in_word, ended = 0, False, False
    while position < len(text):
        if not in_word and (comment := COMMENT.match(text, position)):
            position = comment.end()
            continue
        if not (token := TOKEN.match(text, position)):
            place = text[position:][:40].splitlines()[0]
            raise Unconvertible(f"has a quote that is never closed, at: {place}")
        position, kind = token.end(), token.lastgroup or ""
        if kind in ("blank", "end"):
            in_word, ended = False, ended or (kind == "end" and bool(words))
        elif kind != "joint":
            if not in_word:
                words.append([])
                unquoted.append("")
            in_word, part = True, command[slice(*token.span(kind))]
            unquoted[-1] += token[kind] if kind == "bare" else "\0"
            expands = kind == "double" and re.search("[$`]", re.sub(r"\\.", "", token[kind]))
            if ended or expands or NEEDS_A_SHELL.search(unquoted[-1]):
                return None
            if TYPOGRAPHY.search(unquoted[-1]):
                raise Unconvertible(f"has a curly quote or a long dash in {token[kind][:40]}; retype it")
            words[-1] += _without_backslashes(part) if kind == "double" else part
    return words


def _without_backslashes(quoted: Rendered) -> Rendered:
    dropped = set()
    for match in re.finditer(r'\\([$`"\\\n])', plain(quoted)):
        dropped |= {match.start(), match.start(1)} if match[1] == "\n" else {match.start()}
    return [character for place, character in enumerate(quoted) if place not in dropped]

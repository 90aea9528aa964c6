"""Says why a line is not valid YAML, in the terms of what was typed."""

import re

import yaml

from sparkctl.config.typography import CURLY_QUOTES, plain_spaces

# What PyYAML says, what the line then holds, and the cause. The first that fits is given.
CAUSES = (
    (r"flow", r"\$\{", 'a placeholder inside [...] or {...} needs quotes, as in "${port}"'),
    (r"escape", r"\\", "inside \"...\" a backslash starts an escape; use 'single' quotes, or double it"),
    (
        r"block scalar|indicator",
        r"(^|[:-] +)[>|]",
        'a value that starts with > or | needs quotes: ">=580.178"',
    ),
    (r"alias", r"\*", "to YAML `*` names an anchor, and none has that name; put the value in quotes"),
    (r"cannot start any token", r"[@%`]", "a value that starts with @, % or ` needs quotes"),
    (r"", r"^ *(- +)?[\w.-]+\uff1a", "this colon is a full-width one; retype it"),
    (r"", r"^ *[\u2013\u2014\u2022] ", "a list's item starts with a plain `-`; retype this one"),
    (r"", rf"[{CURLY_QUOTES}]", 'a curly quote here has no partner; retype the quotes as "straight" ones'),
    (r"':'|mapping values", r"^ *[\w.-]+( *=|:\S)", "write `key: value`, with a space after the colon"),
    (r"mapping values", r": .*:( |$)", "a value that holds a colon and a space needs quotes"),
    (r"mapping values|block end", r"^ +[\w.-]+:( |$)", "this line does not line up with the keys above it"),
)


def explain(error: yaml.MarkedYAMLError, source: str) -> tuple[int, str]:
    """Return the line of a syntax error, counted from 0, and its cause."""
    lines = plain_spaces(source).replace("\t", " ").split("\n")
    for number, written in enumerate(lines):
        if written.startswith("<<<<<<< "):
            return number, "a merge left its conflict markers here; keep one side, and remove the markers"
    problem, said = error.problem or "cannot be read", f"{error.problem} {error.context}"
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    # An unfinished key or quote is only noticed on a later line.
    if re.search("simple key|quoted scalar", error.context or "") and "escape" not in problem:
        marks.reverse()
    line = min(marks[0].line if marks else 0, len(lines) - 1)
    for complaint, written, cause in CAUSES:
        if re.search(complaint, said) and re.search(written, lines[line]):
            return line, cause
    if error.context and error.context_mark and error.context_mark.line != line:
        return line, f"{problem}, {error.context} that starts on line {error.context_mark.line + 1}"
    return line, "this quote is never closed" if "quoted scalar" in said else problem

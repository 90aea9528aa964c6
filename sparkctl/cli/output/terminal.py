"""Prints text, tables and JSON. Text from other programs cannot steer the terminal."""

import json
import os
import re
import sys
from collections.abc import Sequence

import click

from sparkctl.cli.output.layout import GAP, fit_table, fold
from sparkctl.documents import Document

COLOURS = {
    "green": ("ok", "ready", "up", "recovered", "known-good", "good"),
    "yellow": (
        "warn",
        "warning",
        "retry",
        "revert",
        "recovering",
        "rolling-back",
        "rolled-back",
        "degraded",
        "starting",
        "stopping",
        "unknown",
    ),
    "red": ("fail", "failed", "guard", "bad", "refused", "unreachable"),
}
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """Logs and errors come from other programs, and must not steer the terminal."""
    return _CONTROL.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text))


def one_line(text: str) -> str:
    return re.sub(r"\s*[\n\t\u2028\u2029]\s*", " ", clean(text))


def colour_of(word: str) -> str | None:
    if os.environ.get("NO_COLOR"):
        return None
    return next((colour for colour, words in COLOURS.items() if word in words), None)


def paint(word: str) -> str:
    colour = colour_of(bare := word.strip())
    return word.replace(bare, click.style(bare, fg=colour)) if colour else word


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(clean(text), err=err)


def terminal_size() -> tuple[int | None, int | None]:
    """Columns and lines. A pipe has neither, unless the environment gives them, as `watch` does."""
    size = os.get_terminal_size(sys.stdout.fileno()) if sys.stdout.isatty() else (0, 0)
    given = (os.environ.get(name, "") for name in ("COLUMNS", "LINES"))
    columns, lines = (
        (int(text) if text.isdecimal() else 0) or seen or None for text, seen in zip(given, size, strict=True)
    )
    return columns, lines


def say_wrapped(text: str) -> None:
    """Between words on a terminal. A pipe gets whole lines."""
    for line in clean(text).split("\n"):
        click.echo("\n".join(fold(line, terminal_size()[0], "  ")))


def print_json(document: object, *, one_line: bool = False) -> None:
    click.echo(json.dumps(document, indent=None if one_line else 2))


def table_lines(rows: Sequence[Sequence[str]], indent: str, columns: int | None) -> list[str]:
    lines = fit_table([[one_line(cell) for cell in row] for row in rows], columns and columns - len(indent))
    return [(indent + GAP.join(map(paint, cells))).rstrip() for cells in lines]


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Folded to the terminal's width."""
    for line in table_lines(rows, indent, terminal_size()[0]):
        click.echo(line)


def event_prefix(message: Document) -> str:
    """Whom an event or a line of progress is about, as in `qwen on spark-b: `."""
    workload, node = (message.get("workload") or "").partition("@")[::2]
    words = " on ".join(filter(None, [workload, message.get("node") or node]))
    return f"{words}: " if words else ""


def print_json_line(document: Document) -> None:
    print_json(document, one_line=True)

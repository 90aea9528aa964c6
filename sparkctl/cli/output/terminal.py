"""Prints text, tables and JSON. Text from other programs cannot steer the terminal."""

import json
import os
import re
import sys
from collections.abc import Sequence
from typing import TextIO

import click

from sparkctl.cli.output.layout import GAP, fit_table, fold
from sparkctl.documents import Document
from sparkctl.group_names import workload_and_node

COLOURS = {
    **dict.fromkeys(["ok", "ready", "up", "recovered", "known-good", "good"], "green"),
    **dict.fromkeys(["warn", "warning", "degraded", "starting", "stopping", "unknown"], "yellow"),
    **dict.fromkeys(["retry", "revert", "recovering", "rolling-back", "rolled-back"], "yellow"),
    **dict.fromkeys(["fail", "failed", "guard", "bad", "refused", "unreachable"], "red"),
}
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """Remove escape sequences and control characters, since logs and errors come from other programs."""
    return _CONTROL.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text))


def one_line(text: str) -> str:
    if text.isprintable():
        return text
    return re.sub(r"\s*[\n\t\u2028\u2029]\s*", " ", clean(text))


def colour_of(word: str) -> str | None:
    return None if os.environ.get("NO_COLOR") else COLOURS.get(word)


def paint(word: str) -> str:
    colour = colour_of(bare := word.strip())
    return word.replace(bare, click.style(bare, fg=colour)) if colour else word


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(clean(text), err=err)


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def terminal_size() -> tuple[int | None, int | None]:
    """Return the columns and lines. A pipe has neither, unless the environment gives them, as `watch` does."""
    columns, lines = os.get_terminal_size(sys.stdout.fileno()) if sys.stdout.isatty() else (0, 0)

    def given(variable: str) -> int:
        return int(text) if (text := os.environ.get(variable, "")).isdecimal() else 0

    return given("COLUMNS") or columns or None, given("LINES") or lines or None


def say_wrapped(text: str) -> None:
    """Print text, broken between words on a terminal. A pipe gets whole lines."""
    for line in clean(text).split("\n"):
        click.echo("\n".join(fold(line, terminal_size()[0], "  ")))


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_json_line(document: Document) -> None:
    click.echo(json.dumps(document))


def table_lines(rows: Sequence[Sequence[str]], indent: str, columns: int | None) -> list[str]:
    lines = fit_table([[one_line(cell) for cell in row] for row in rows], columns and columns - len(indent))
    return [(indent + GAP.join(map(paint, cells))).rstrip() for cells in lines]


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Print rows, folded to the terminal's width."""
    for line in table_lines(rows, indent, terminal_size()[0]):
        click.echo(line)


def event_prefix(message: Document) -> str:
    """Name the subject of an event or of a line of progress, as in `qwen on spark-b: `."""
    workload, node = workload_and_node(message.get("workload") or "")
    words = " on ".join(filter(None, [workload, message.get("node") or node]))
    return f"{words}: " if words else ""

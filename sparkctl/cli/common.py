"""The options that every command takes, and the ways in which they print."""

import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from sparkctl.home import Home

Command = TypeVar("Command", bound=Callable[..., Any])
Document = dict[str, Any]

COLOURS = {
    "green": ("ok", "ready", "up", "recovered", "known-good", "good"),
    "yellow": (
        "warn",
        "warning",
        "retry",
        "revert",
        "recovering",
        "rolling-back",
        "degraded",
        "starting",
        "stopping",
        "unknown",
    ),
    "red": ("fail", "failed", "guard", "bad", "refused", "unreachable"),
}
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Settings:
    def __init__(self, *, json: bool = False) -> None:
        self.folder = os.environ.get("SPARKCTL_HOME")
        self.json, self.debug = json, False

    @property
    def home(self) -> Home:
        return Home.find(self.folder)


def common_options(command: Command) -> Command:
    """They may come before the command's name or after it."""

    def keep(context: click.Context, option: click.Parameter, value: object) -> None:
        if value and option.name:
            setattr(context.ensure_object(Settings), option.name, value)

    shared: dict[str, Any] = {"expose_value": False, "callback": keep}
    for option in (
        click.option("--debug", is_flag=True, help="Show tracebacks.", **shared),
        click.option("--json", is_flag=True, help="Print one JSON document.", **shared),
        click.option(
            "--home", "folder", metavar="DIR", help="Keep configuration and state in DIR.", **shared
        ),
    ):
        command = option(command)
    return command


def clean(text: str) -> str:
    """Logs and errors come from other programs, and must not steer the terminal."""
    return _CONTROL.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text))


def colour_of(word: str) -> str | None:
    if os.environ.get("NO_COLOR"):
        return None
    return next((colour for colour, words in COLOURS.items() if word in words), None)


def paint(word: str) -> str:
    return click.style(word, fg=colour) if (colour := colour_of(word.strip())) else word


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(clean(text), err=err)


def say_wrapped(text: str) -> None:
    """Between words on a terminal. A pipe gets whole lines."""
    if sys.stdout.isatty():
        import textwrap

        width = os.get_terminal_size().columns or 80
        text = textwrap.fill(
            text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    say(text)


def print_json(document: object, *, one_line: bool = False) -> None:
    click.echo(json.dumps(document, indent=None if one_line else 2))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    cells = [[clean(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row[:-1], widths, strict=False)]
        click.echo((indent + "  ".join(map(paint, [*padded, row[-1]]))).rstrip())


def subject(message: Document) -> str:
    """Whom an event or a line of progress is about, as in `qwen on spark-b: `."""
    workload, node = (message.get("workload") or "").partition("@")[::2]
    words = " on ".join(filter(None, [workload, message.get("node") or node]))
    return f"{words}: " if words else ""

"""Prints a command's result, as text or as JSON."""

from collections.abc import Callable

from sparkctl.cli.options import GlobalOptions
from sparkctl.cli.output.terminal import print_json, say
from sparkctl.documents import Document

Show = Callable[[Document], None]


def print_result(cli: GlobalOptions, last: Document, show: Show) -> int:
    """Print a command's result or its error, and return the exit code."""
    result, error = last.get("result"), last.get("error")
    if cli.debug and last.get("traceback"):
        say(last["traceback"], err=True)
    if error:
        say(f"error: {error}", err=True)
    if cli.json:
        print_json({**(result or {}), **({"error": error} if error else {})})
    elif result is not None and not error:
        show(result)
    return int(last["exit"])


def print_text_or_json(cli: GlobalOptions, text: str, document: Document) -> None:
    if cli.json:
        print_json(document)
    else:
        say(text)

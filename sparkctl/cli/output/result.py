"""Prints the daemon's last message."""

from collections.abc import Callable

from sparkctl.cli.options import GlobalOptions
from sparkctl.cli.output.terminal import print_json, say
from sparkctl.documents import Document


def print_result(settings: GlobalOptions, last: Document, show: Callable[[Document], None]) -> int:
    """Prints a command's result or its error, and gives the exit code."""
    result, error = last.get("result"), last.get("error")
    if settings.debug and last.get("traceback"):
        say(last["traceback"], err=True)
    if error:
        say(f"error: {error}", err=True)
    if settings.json:
        print_json({**(result or {}), **({"error": error} if error else {})})
    elif result is not None and not error:
        show(result)
    return int(last["exit"])

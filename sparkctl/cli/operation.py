"""Starts an operation in the daemon, and shows its progress until it ends."""

from sparkctl.cli.client import ask
from sparkctl.cli.options import GlobalOptions
from sparkctl.cli.output.progress import showing_progress
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.status import show_workloads
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document
from sparkctl.errors import Exit

OPTION_KEYS = ("skip", "drain", "revert", "take_over", "empty_cache")


def request_body(arguments: Document) -> Document:
    """Make a request of a command's arguments, which are named as the daemon's route names them."""
    body = {key: value for key, value in arguments.items() if key not in OPTION_KEYS}
    return body | {"options": {key: arguments[key] for key in OPTION_KEYS if key in arguments}}


def operate(cli: GlobalOptions, route: str, arguments: Document) -> int:
    last = wait_for(cli, route, arguments)
    return Exit.DETACHED if last is None else print_result(cli, last, show_workloads)


def wait_for(cli: GlobalOptions, route: str, arguments: Document) -> Document | None:
    """Return the daemon's last message, or None if the user stopped waiting."""
    try:
        with showing_progress(output_to_stderr=cli.json) as progress:
            return ask(cli, route, request_body(arguments), progress)
    except KeyboardInterrupt:
        say("\nThe operation goes on. `sparkctl wait` follows it, and `sparkctl cancel` ends it.", err=True)
        return None

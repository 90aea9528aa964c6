"""Starts an operation in the daemon, and shows its progress until it ends."""

from sparkctl.cli.client import ask
from sparkctl.cli.options import GlobalOptions
from sparkctl.cli.output.progress import showing_progress
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.status import show_workloads
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document
from sparkctl.errors import Exit


def operate(cli: GlobalOptions, route: str, body: Document) -> int:
    last = wait_for(cli, route, body)
    return Exit.DETACHED if last is None else print_result(cli, last, show_workloads)


def wait_for(cli: GlobalOptions, route: str, body: Document) -> Document | None:
    """None if the user stopped waiting."""
    try:
        with showing_progress(output_to_stderr=cli.json) as progress:
            return ask(cli, route, body, progress)
    except KeyboardInterrupt:
        say("\nThe operation goes on. `sparkctl status` shows it, and `sparkctl cancel` ends it.", err=True)
        return None

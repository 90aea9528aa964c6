"""`top`."""

import sys
import time

import click

from sparkctl.cli.client import call
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.terminal import can_redraw, terminal_size
from sparkctl.documents import Document
from sparkctl.errors import Exit


@click.command()
@pass_options
def top(cli: GlobalOptions) -> int:
    """Watch memory, clocks, rails, requests and tokens a second, live. `q` quits.

    In a pipe, or with --json, it prints one reading and ends.

    \b
    Example:
      sparkctl top
      sparkctl top --json
    """
    snapshot = call(cli, "snapshot")
    if not cli.json and can_redraw(sys.stdout):
        from sparkctl.cli.dashboard.screen import watch

        watch(cli.home, snapshot)
        return Exit.OK
    if any(one["generated_tokens"] is not None for one in snapshot["workloads"]):
        time.sleep(1)  # a rate takes two readings
        snapshot = call(cli, "snapshot")
    return print_result(cli, {"result": snapshot, "exit": Exit.OK}, _show_once)


def _show_once(document: Document) -> None:
    from sparkctl.cli.dashboard.frame import frame
    from sparkctl.cli.dashboard.gauges import for_stdout

    for line in frame(document, {}, terminal_size()[0] or 160, None):
        click.echo(for_stdout(line.plain))

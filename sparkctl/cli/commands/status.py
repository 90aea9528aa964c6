"""`status`."""

import click

from sparkctl.cli.client import ask
from sparkctl.cli.options import GlobalOptions, common_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.status import show_status


@click.command()
@common_options
@click.pass_obj
def status(cli: GlobalOptions) -> int:
    """Show what runs now, and first what is wrong. Exits 0 only if it is ready, or stopped as asked.

    \b
    Example:
      sparkctl status --json
    """
    return print_result(cli, ask(cli, "status", {}), show_status)

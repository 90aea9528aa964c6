"""`status`."""

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.status import show_status


@click.command()
@pass_options
def status(cli: GlobalOptions) -> int:
    """Show what is wrong, and what runs now. It exits 0 only if all is ready, or stopped as you asked.

    \b
    Example:
      sparkctl status --json
    """
    return call_and_show(cli, "status", {}, show_status)

"""`cancel`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import GlobalOptions, pass_options


@click.command()
@pass_options
def cancel(cli: GlobalOptions) -> int:
    """End the running operation, and go back to what ran before.

    \b
    Example:
      sparkctl cancel
    """
    return operate(cli, "cancel", {})

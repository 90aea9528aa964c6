"""`cancel`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import GlobalOptions, common_options


@click.command()
@common_options
@click.pass_obj
def cancel(cli: GlobalOptions) -> int:
    """End the running operation, and go back to what ran before.

    \b
    Example:
      sparkctl cancel
    """
    return operate(cli, "cancel", {})

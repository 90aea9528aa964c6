"""`cancel`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import NUMBER, GlobalOptions, pass_options


@click.command()
@click.argument("number", metavar="[ID]", type=NUMBER, required=False)
@pass_options
def cancel(cli: GlobalOptions, number: int | None) -> int:
    """End the running operation, and go back to what ran before.

    When several run, ID says which; `sparkctl operations` lists them.

    \b
    Example:
      sparkctl cancel
    """
    return operate(cli, "cancel", {"id": number})

"""`back`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import NUMBER, GlobalOptions, launch_options, pass_options


@click.command()
@click.argument("release", metavar="[ID]", type=NUMBER, required=False)
@launch_options
@pass_options
def back(cli: GlobalOptions, /, **arguments: object) -> int:
    """Return to what ran before, exactly as it ran. Unlike `rollback`, it marks nothing bad.

    Use it to end an `up --for`, `--until-idle` or `--set` early. With ID, it goes to that release, from the list
    in `sparkctl releases`.

    \b
    Example:
      sparkctl back
    """
    return operate(cli, "back", arguments)

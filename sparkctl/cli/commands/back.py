"""`back`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import NUMBER, GlobalOptions, launch_options, pass_options


@click.command()
@click.argument("release", metavar="[ID]", type=NUMBER, required=False)
@launch_options
@pass_options
def back(cli: GlobalOptions, /, **arguments: object) -> int:
    """Return to the stored release that ran before, and mark nothing bad.

    It ends a lease or a trial. With ID, it goes to that release.

    \b
    Example:
      sparkctl back
    """
    return operate(cli, "back", arguments)

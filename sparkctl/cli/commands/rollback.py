"""`rollback`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import GlobalOptions, launch_options, pass_options


@click.command()
@click.argument("release", metavar="[ID]", type=click.IntRange(1, 2**62), required=False)
@launch_options
@pass_options
def rollback(cli: GlobalOptions, /, **arguments: object) -> int:
    """Go back to a known-good release, and mark this one bad.

    Without ID, to this profile's newest other known-good release, else to the one that ran before it.

    \b
    Example:
      sparkctl rollback
    """
    return operate(cli, "rollback", arguments)

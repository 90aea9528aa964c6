"""`rollback`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import GlobalOptions, common_options, no_drain_option, no_wait_option, skip_option


@click.command()
@click.argument("release", metavar="[ID]", type=click.IntRange(1, 2**62), required=False)
@skip_option
@no_wait_option
@no_drain_option
@common_options
@click.pass_obj
def rollback(
    cli: GlobalOptions, release: int | None, skip: tuple[str, ...], no_wait: bool, no_drain: bool
) -> int:
    """Go back to a known-good release, and mark this one bad.

    Without ID, to this profile's newest other known-good release, else to the one that ran before it.

    \b
    Example:
      sparkctl rollback
    """
    options = {"skip": skip, "drain": not no_drain}
    return operate(cli, "rollback", {"release": release, "options": options, "wait": not no_wait})

"""`sync`."""

import click

from sparkctl.cli.hub_login import hub_fields
from sparkctl.cli.operation import operate
from sparkctl.cli.options import GlobalOptions, no_wait_option, pass_options


@click.command()
@click.argument("profile")
@click.option("--from", "source", metavar="NODE", help="Where copies differ, take this node's as right.")
@click.option(
    "--include", metavar="PATTERN", multiple=True, help="Download only these files. May be repeated."
)
@no_wait_option
@pass_options
def sync(cli: GlobalOptions, /, source: str | None, **arguments: object) -> int:
    """Put a profile's weights, images and builds on every node that needs them.

    Downloads once, copies from node to node, and replaces only the files that are missing or damaged.
    The daemon does the work, so Ctrl-C only stops the waiting. `sparkctl cancel` ends it.

    \b
    Examples:
      sparkctl sync glm-tp2
      sparkctl sync glm-tp2 --no-wait
    """
    return operate(cli, "sync", arguments | {"from": source} | hub_fields())

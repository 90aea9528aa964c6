"""`rollback`."""

import re

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.operation import operate, request_of
from sparkctl.cli.options import NUMBER, GlobalOptions, flag, launch_options, pass_options
from sparkctl.cli.output.dry_run import show_dry_run


@click.command()
@click.argument("release", metavar="[ID|PROFILE]", required=False)
@flag("--dry-run", help="Show what it would stop and start, and change nothing.")
@launch_options
@pass_options
def rollback(cli: GlobalOptions, /, release: str | None, dry_run: bool, **arguments: object) -> int:
    """Go back to a known-good release, and mark this one bad.

    Without ID, it goes to the active profile's newest other known-good release, or else to the known-good one
    that ran last. PROFILE names an added profile, or the base profile, to roll back instead. To go back
    without marking anything bad, use `sparkctl back`.

    \b
    Examples:
      sparkctl rollback
      sparkctl rollback 12 --dry-run
    """
    if release is not None and re.fullmatch(r"[+-]?\d+|", release):
        arguments["release"] = NUMBER(release)
    else:
        arguments["profile"] = release
    if dry_run:
        return call_and_show(cli, "dry_run_rollback", request_of(arguments), show_dry_run)
    return operate(cli, "rollback", arguments)

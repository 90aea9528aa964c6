"""`wait`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import NUMBER, Duration, GlobalOptions, pass_options


@click.command()
@click.argument("number", metavar="[ID]", type=NUMBER, required=False)
@click.option("--timeout", type=Duration(), help="Stop waiting after this long, and exit 1.")
@pass_options
def wait(cli: GlobalOptions, number: int | None, timeout: float | None) -> int:
    """Follow what is running, and exit as its command would have.

    If nothing is running, it reports your last operation.

    \b
    Example:
      sparkctl wait --timeout 20m
    """
    return operate(cli, "wait", {"id": number, "timeout": timeout})

"""`wait`."""

import click

from sparkctl.cli.client import call, follow_to_end
from sparkctl.cli.operation import show_ending, with_progress
from sparkctl.cli.options import NUMBER, Duration, GlobalOptions, pass_options, verbose_option
from sparkctl.cli.output.terminal import say


@click.command()
@click.argument("number", metavar="[ID]", type=NUMBER, required=False)
@click.option("--timeout", type=Duration(), help="Stop waiting after this long, and exit 1.")
@verbose_option
@pass_options
def wait(cli: GlobalOptions, number: int | None, timeout: float | None) -> int:
    """Follow what is running, and exit as its command would have.

    If nothing is running, it reports your last operation.

    \b
    Example:
      sparkctl wait --timeout 20m
    """
    if number is None and not cli.json:
        known = call(cli, "operations", {"limit": 1})["operations"]
        if known and all(one["state"] == "done" for one in known):
            say("No operation is running. This is how your last one went:", err=True)
    query = {"id": number, "timeout": timeout}
    return show_ending(cli, with_progress(cli, lambda progress: follow_to_end(cli, "wait", query, progress)))

"""`cancel`."""

import click

from sparkctl.cli.client import call, follow_to_end
from sparkctl.cli.operation import show_ending, with_progress
from sparkctl.cli.options import NUMBER, GlobalOptions, pass_options, verbose_option
from sparkctl.errors import Exit
from sparkctl.states import Outcome


@click.command()
@click.argument("number", metavar="[ID]", type=NUMBER, required=False)
@verbose_option
@pass_options
def cancel(cli: GlobalOptions, number: int | None) -> int:
    """End the running operation, and go back to what ran before.

    When several run, ID says which; `sparkctl operations` lists them.

    \b
    Example:
      sparkctl cancel
    """
    cancelling = call(cli, "cancel", {"id": number}) if number else call(cli, "cancel_running")
    last = with_progress(cli, lambda progress: follow_to_end(cli, "progress", cancelling, progress))
    if last and last.get("outcome") == Outcome.CANCELLED:
        last = {"result": last.get("result") or call(cli, "status") | {"changed": False}, "exit": Exit.OK}
    return show_ending(cli, last)

"""`pause` and `resume`."""

import click

from sparkctl.cli.client import ask
from sparkctl.cli.options import GlobalOptions, common_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.terminal import say


@click.command()
@common_options
@click.pass_obj
def pause(cli: GlobalOptions) -> int:
    """Let supervision watch but not act. The memory guard still acts.

    \b
    Example:
      sparkctl pause
    """
    last = ask(cli, "pause", {"paused": True})
    return print_result(
        cli, last, lambda _: say("Nothing is recovered, and no lease ends, until `sparkctl resume`.")
    )


@click.command()
@common_options
@click.pass_obj
def resume(cli: GlobalOptions) -> int:
    """Let supervision act again.

    \b
    Example:
      sparkctl resume
    """
    return print_result(cli, ask(cli, "pause", {"paused": False}), lambda _: say("Supervision acts again."))

"""`pause` and `resume`."""

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.terminal import say


@click.command()
@pass_options
def pause(cli: GlobalOptions) -> int:
    """Let supervision watch but not act. The memory guard still acts.

    \b
    Example:
      sparkctl pause
    """
    text = "Nothing is recovered, and no lease ends, until `sparkctl resume`."
    return call_and_show(cli, "pause", {"paused": True}, lambda _: say(text))


@click.command()
@pass_options
def resume(cli: GlobalOptions) -> int:
    """Let supervision act again.

    \b
    Example:
      sparkctl resume
    """
    return call_and_show(cli, "pause", {"paused": False}, lambda _: say("Supervision acts again."))

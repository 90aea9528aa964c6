"""`pause` and `resume`."""

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.terminal import say


@click.command()
@pass_options
def pause(cli: GlobalOptions) -> int:
    """Turn automatic recovery off, while you work on the nodes. The memory guard stays on.

    \b
    Example:
      sparkctl pause
    """
    text = "Nothing is recovered, and no --for or --until-idle ends, until `sparkctl resume`."
    return call_and_show(cli, "pause", {"paused": True}, lambda _: say(text))


@click.command()
@pass_options
def resume(cli: GlobalOptions) -> int:
    """Turn automatic recovery on again.

    \b
    Example:
      sparkctl resume
    """
    return call_and_show(cli, "pause", {"paused": False}, lambda _: say("Automatic recovery is on again."))

"""`daemon run` and `daemon stop`."""

import click

from sparkctl.cli.client import stop_daemon
from sparkctl.cli.common import Settings, common_options, print_json, say


@click.group()
@common_options
def daemon() -> None:
    """Run or stop the daemon. Any other command starts one when none answers.

    \b
    Example:
      sparkctl daemon stop
    """


@daemon.command()
@common_options
@click.pass_obj
def run(cli: Settings) -> None:
    """Run the daemon in the foreground.

    \b
    Example:
      sparkctl daemon run
    """
    from sparkctl.daemon.main import run_daemon

    run_daemon(cli.home, debug=cli.debug)


@daemon.command()
@common_options
@click.pass_obj
def stop(cli: Settings) -> None:
    """Stop the daemon, and leave the workloads running.

    \b
    Example:
      sparkctl daemon stop
    """
    stopped = stop_daemon(cli.home)
    if cli.json:
        print_json({"stopped": stopped is not None})
    elif stopped is None:
        say("No daemon is running.")
    else:
        unfinished = (
            f" The next daemon goes on with the `{stopped['operation']}`." if stopped["operation"] else ""
        )
        say(f"The daemon has stopped, and the workloads run on.{unfinished}")

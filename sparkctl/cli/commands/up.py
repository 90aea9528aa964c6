"""`up`."""

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.hub_login import hub_fields
from sparkctl.cli.operation import operate, request_of
from sparkctl.cli.options import (
    Duration,
    GlobalOptions,
    empty_cache_option,
    flag,
    launch_options,
    no_flag,
    pass_options,
)
from sparkctl.cli.output.dry_run import show_dry_run
from sparkctl.cli.output.terminal import say


@click.command()
@click.argument("profile", required=False)
@flag("--dry-run", help="Show each rank's command and environment, and change nothing.")
@click.option("--set", metavar="KEY=VALUE", multiple=True, help="Try a setting without editing the file.")
@flag("--add", help="Start its workloads beside what runs, and switch nothing.")
@flag("--sync", help="First fetch the weights, images and builds that its nodes lack.")
@flag("--stored", help="Start it as it last ran, ignoring edits to its file.")
@launch_options
@no_flag("revert", help="If it fails, do not bring the previous profile back.")
@click.option("--for", "seconds", type=Duration(), help="Go back after this long, such as 2h.")
@click.option("--until-idle", type=Duration(), help="Go back once it has been unused for this long.")
@flag("--take-over", help="Adopt ranks that another sparkctl started.")
@empty_cache_option
@pass_options
def up(cli: GlobalOptions, /, dry_run: bool, **arguments: object) -> int:
    """Start a profile, and wait until it answers.

    Workloads that PROFILE does not have are stopped, unless you give --add. Without PROFILE, it starts the
    last one. Ctrl-C only stops the waiting, and `sparkctl cancel` stops the start.

    \b
    Examples:
      sparkctl up qwen-tp2
      sparkctl up glm-tp2 --sync
      sparkctl up comfy --add --for 2h
      sparkctl up video --until-idle 15m
      sparkctl up qwen-tp2 --dry-run --set vars.drafts=2
    """
    if dry_run and arguments["sync"]:
        say("A dry run fetches nothing, so what --sync would fetch is shown as missing.", err=True)
    if dry_run:
        return call_and_show(cli, "dry_run_up", request_of(arguments), show_dry_run)
    return operate(cli, "up", arguments | (hub_fields() if arguments["sync"] else {}))

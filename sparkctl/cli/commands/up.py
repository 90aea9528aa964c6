"""`up`."""

import click

from sparkctl.cli.client import ask
from sparkctl.cli.operation import operate
from sparkctl.cli.options import (
    GlobalOptions,
    common_options,
    empty_cache_option,
    no_drain_option,
    no_wait_option,
    skip_option,
)
from sparkctl.cli.output.dry_run import show_dry_run
from sparkctl.cli.output.result import print_result
from sparkctl.documents import Document
from sparkctl.units import parse_time


class Duration(click.ParamType[float]):
    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_time(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


@click.command()
@click.argument("profile", required=False)
@click.option("--dry-run", is_flag=True, help="Show each rank's argv and environment, and change nothing.")
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a setting for this up alone."
)
@skip_option
@no_wait_option
@no_drain_option
@click.option("--no-revert", is_flag=True, help="If it fails, do not bring the previous profile back.")
@click.option("--for", "seconds", type=Duration(), help="Go back after this long, such as 2h.")
@click.option("--until-idle", "idle", type=Duration(), help="Go back once it has been unused for this long.")
@click.option("--take-over", is_flag=True, help="Adopt ranks that another sparkctl started.")
@empty_cache_option
@common_options
@click.pass_obj
def up(
    cli: GlobalOptions,
    profile: str | None,
    dry_run: bool,
    settings: tuple[str, ...],
    skip: tuple[str, ...],
    no_wait: bool,
    no_drain: bool,
    no_revert: bool,
    seconds: float | None,
    idle: float | None,
    take_over: bool,
    empty_cache: bool,
) -> int:
    """Go to a profile, and wait until it answers.

    Without PROFILE, the last one. Ctrl-C only stops the waiting.

    \b
    Examples:
      sparkctl up qwen-tp2
      sparkctl up video --until-idle 15m
      sparkctl up qwen-tp2 --dry-run --set vars.drafts=2
    """
    options = {"skip": skip, "drain": not no_drain, "revert": not no_revert, "take_over": take_over}
    options["empty_cache"] = empty_cache
    body: Document = {"profile": profile, "set": settings, "options": options, "wait": not no_wait}
    body |= {"for": seconds, "until_idle": idle}
    if dry_run:
        return print_result(cli, ask(cli, "dry-run", body), show_dry_run)
    return operate(cli, "up", body)

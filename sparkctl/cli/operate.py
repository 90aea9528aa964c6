"""The commands that change what runs."""

import click

from sparkctl.cli.client import ask, conclude
from sparkctl.cli.common import Settings, common_options, say
from sparkctl.cli.dry_run import show_dry_run
from sparkctl.cli.progress import showing_progress
from sparkctl.cli.status import show_workloads
from sparkctl.documents import Document
from sparkctl.errors import Exit
from sparkctl.units import parse_time


class Duration(click.ParamType[float]):
    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_time(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


skip_option = click.option("--skip", metavar="CHECK", multiple=True, help="Go ahead without this check.")
no_wait_option = click.option("--no-wait", is_flag=True, help="Return once the checks have passed.")
no_drain_option = click.option(
    "--no-drain", is_flag=True, help="Do not wait for open requests before a stop."
)
empty_cache_option = click.option(
    "--empty-cache", is_flag=True, help="Throw away the compiled kernels that are kept for what it starts."
)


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
    cli: Settings,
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
        return conclude(cli, ask(cli, "dry-run", body), show_dry_run)
    return operate(cli, "up", body)


@click.command()
@click.argument("workload", required=False)
@click.option("--all", "everything", is_flag=True, help="Stop the base profile too.")
@click.option("--burst", is_flag=True, help="Stop only the burst workloads.")
@no_wait_option
@no_drain_option
@common_options
@click.pass_obj
def down(
    cli: Settings, workload: str | None, everything: bool, burst: bool, no_wait: bool, no_drain: bool
) -> int:
    """Stop the profile, or one of its workloads. It stays down, also after a reboot.

    \b
    Example:
      sparkctl down --no-drain
    """
    if bool(workload) + everything + burst > 1:
        raise click.UsageError("give only one of a workload, --all and --burst")
    body = {"workload": workload, "all": everything, "burst": burst}
    return operate(cli, "down", {**body, "options": {"drain": not no_drain}, "wait": not no_wait})


@click.command()
@click.argument("release", metavar="[ID]", type=click.IntRange(1, 2**62), required=False)
@skip_option
@no_wait_option
@no_drain_option
@common_options
@click.pass_obj
def rollback(cli: Settings, release: int | None, skip: tuple[str, ...], no_wait: bool, no_drain: bool) -> int:
    """Go back to a known-good release, and mark this one bad.

    Without ID, to this profile's newest other known-good release, else to the one that ran before it.

    \b
    Example:
      sparkctl rollback
    """
    options = {"skip": skip, "drain": not no_drain}
    return operate(cli, "rollback", {"release": release, "options": options, "wait": not no_wait})


@click.command()
@click.argument("workload", required=False)
@skip_option
@no_wait_option
@no_drain_option
@empty_cache_option
@common_options
@click.pass_obj
def restart(
    cli: Settings,
    workload: str | None,
    skip: tuple[str, ...],
    no_wait: bool,
    no_drain: bool,
    empty_cache: bool,
) -> int:
    """Launch the stored release again, whatever its file now says.

    \b
    Example:
      sparkctl restart qwen
    """
    options = {"skip": skip, "drain": not no_drain, "empty_cache": empty_cache}
    return operate(cli, "restart", {"workload": workload, "options": options, "wait": not no_wait})


@click.command()
@common_options
@click.pass_obj
def cancel(cli: Settings) -> int:
    """End the running operation, and go back to what ran before.

    \b
    Example:
      sparkctl cancel
    """
    return operate(cli, "cancel", {})


@click.command()
@common_options
@click.pass_obj
def pause(cli: Settings) -> int:
    """Let supervision watch but not act. The memory guard still acts.

    \b
    Example:
      sparkctl pause
    """
    last = ask(cli, "pause", {"paused": True})
    return conclude(
        cli, last, lambda _: say("Nothing is recovered, and no lease ends, until `sparkctl resume`.")
    )


@click.command()
@common_options
@click.pass_obj
def resume(cli: Settings) -> int:
    """Let supervision act again.

    \b
    Example:
      sparkctl resume
    """
    return conclude(cli, ask(cli, "pause", {"paused": False}), lambda _: say("Supervision acts again."))


def operate(cli: Settings, route: str, body: Document) -> int:
    last = wait_for(cli, route, body)
    return Exit.DETACHED if last is None else conclude(cli, last, show_workloads)


def wait_for(cli: Settings, route: str, body: Document) -> Document | None:
    """None if the user stopped waiting."""
    try:
        with showing_progress(output_to_stderr=cli.json) as progress:
            return ask(cli, route, body, progress)
    except KeyboardInterrupt:
        say("\nThe operation goes on. `sparkctl status` shows it, and `sparkctl cancel` ends it.", err=True)
        return None

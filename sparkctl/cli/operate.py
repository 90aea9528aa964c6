"""The commands that change what runs: `up`, `down`, `restart` and `cancel`."""

import click

from sparkctl.cli.client import ask, conclude
from sparkctl.cli.common import Document, Settings, common_options, say
from sparkctl.cli.dry_run import show_dry_run
from sparkctl.cli.progress import showing_progress
from sparkctl.cli.status import show_workloads
from sparkctl.errors import Exit

skip_option = click.option("--skip", metavar="CHECK", multiple=True, help="Go ahead without this check.")
no_wait_option = click.option("--no-wait", is_flag=True, help="Return once the checks have passed.")
no_drain_option = click.option(
    "--no-drain", is_flag=True, help="Do not wait for open requests before a stop."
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
@click.option("--take-over", is_flag=True, help="Adopt ranks that another sparkctl started.")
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
    take_over: bool,
) -> int:
    """Go to a profile, and wait until it answers.

    Without PROFILE, the last one. Ctrl-C only stops the waiting.

    \b
    Examples:
      sparkctl up qwen-tp2
      sparkctl up qwen-tp2 --dry-run --set vars.drafts=2
    """
    options = {"skip": skip, "drain": not no_drain, "revert": not no_revert, "take_over": take_over}
    body = {"profile": profile, "set": settings, "options": options, "wait": not no_wait}
    if dry_run:
        return conclude(cli, ask(cli, "dry-run", body), show_dry_run)
    return operate(cli, "up", body)


@click.command()
@click.argument("workload", required=False)
@no_wait_option
@no_drain_option
@common_options
@click.pass_obj
def down(cli: Settings, workload: str | None, no_wait: bool, no_drain: bool) -> int:
    """Stop the profile, or one of its workloads.

    \b
    Example:
      sparkctl down --no-drain
    """
    return operate(
        cli, "down", {"workload": workload, "options": {"drain": not no_drain}, "wait": not no_wait}
    )


@click.command()
@click.argument("workload", required=False)
@skip_option
@no_wait_option
@no_drain_option
@common_options
@click.pass_obj
def restart(cli: Settings, workload: str | None, skip: tuple[str, ...], no_wait: bool, no_drain: bool) -> int:
    """Launch the stored release again, whatever its file now says.

    \b
    Example:
      sparkctl restart qwen
    """
    options = {"skip": skip, "drain": not no_drain}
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


def operate(cli: Settings, route: str, body: Document) -> int:
    try:
        with showing_progress() as progress:
            last = ask(cli, route, body, progress)
    except KeyboardInterrupt:
        say("\nThe operation goes on. `sparkctl status` shows it, and `sparkctl cancel` ends it.", err=True)
        return Exit.DETACHED
    return conclude(cli, last, show_workloads)

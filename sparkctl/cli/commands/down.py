"""`down`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import GlobalOptions, common_options, no_drain_option, no_wait_option


@click.command()
@click.argument("workload", required=False)
@click.option("--all", "everything", is_flag=True, help="Stop the base profile too.")
@click.option("--burst", is_flag=True, help="Stop only the burst workloads.")
@no_wait_option
@no_drain_option
@common_options
@click.pass_obj
def down(
    cli: GlobalOptions, workload: str | None, everything: bool, burst: bool, no_wait: bool, no_drain: bool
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

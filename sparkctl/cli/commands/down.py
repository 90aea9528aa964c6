"""`down`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import (
    GlobalOptions,
    flag,
    no_drain_option,
    no_wait_option,
    pass_options,
    queue_option,
    verbose_option,
)


@click.command()
@click.argument("workload", required=False)
@flag("--all", help="Stop the added profiles and the base profile too.")
@flag("--burst", help="Stop only the workloads with `class: burst`, such as ComfyUI.")
@no_wait_option
@no_drain_option
@queue_option
@verbose_option
@pass_options
def down(cli: GlobalOptions, /, **arguments: object) -> int:
    """Stop the active profile, or one workload of any profile. It stays down, also after a reboot.

    `sparkctl up` starts the profile again, and `sparkctl restart` with its name starts one workload again.

    \b
    Examples:
      sparkctl down
      sparkctl down comfy --no-drain
    """
    if sum(bool(arguments[name]) for name in ("workload", "all", "burst")) > 1:
        raise click.UsageError("give only one of a workload, --all and --burst")
    return operate(cli, "down", arguments)

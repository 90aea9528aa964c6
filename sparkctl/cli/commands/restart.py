"""`restart`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import (
    GlobalOptions,
    common_options,
    empty_cache_option,
    no_drain_option,
    no_wait_option,
    skip_option,
)


@click.command()
@click.argument("workload", required=False)
@skip_option
@no_wait_option
@no_drain_option
@empty_cache_option
@common_options
@click.pass_obj
def restart(
    cli: GlobalOptions,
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

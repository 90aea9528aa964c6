"""`restart`."""

import click

from sparkctl.cli.operation import operate
from sparkctl.cli.options import GlobalOptions, empty_cache_option, launch_options, pass_options


@click.command()
@click.argument("workload", required=False)
@launch_options
@empty_cache_option
@pass_options
def restart(cli: GlobalOptions, /, **arguments: object) -> int:
    """Launch the stored release again, whatever its file now says.

    \b
    Example:
      sparkctl restart qwen
    """
    return operate(cli, "restart", arguments)

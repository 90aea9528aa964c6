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
    """Stop the profile or one WORKLOAD, and start it again exactly as it ran.

    It also starts a workload that is down. It ignores edits to the profile's file; `sparkctl up` applies those.

    \b
    Example:
      sparkctl restart qwen
    """
    return operate(cli, "restart", arguments)

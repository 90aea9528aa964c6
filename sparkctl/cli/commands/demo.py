"""`demo`."""

import click

from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.terminal import print_json


@click.command()
@pass_options
def demo(cli: GlobalOptions) -> None:
    """Watch sparkctl at work on simulated Sparks. Your own configuration is not touched.

    \b
    Example:
      sparkctl demo
    """
    from sparkctl.sim.demo import run_demo

    scenes = run_demo(to_stderr=cli.json)
    if cli.json:
        print_json({"simulated": True, "scenes": scenes})

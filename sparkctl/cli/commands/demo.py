"""`demo`."""

import contextlib
import shlex
import signal
import sys

import click

from sparkctl.cli.options import GlobalOptions, flag, pass_options
from sparkctl.cli.output.terminal import print_json


@click.command()
@flag("--web", help="Show the web page, and stay up until Ctrl-C.")
@pass_options
def demo(cli: GlobalOptions, web: bool) -> None:
    """Watch sparkctl at work on simulated Sparks. Your own configuration is not touched.

    \b
    Examples:
      sparkctl demo
      sparkctl demo --web
    """
    if web:
        return _stay_up(cli)
    from sparkctl.sim.demo import run_demo

    scenes = run_demo(to_stderr=cli.json)
    if cli.json:
        print_json({"simulated": True, "scenes": scenes})
    return None


def _stay_up(cli: GlobalOptions) -> None:
    from sparkctl.sim.web_demo import web_demo

    with web_demo(to_stderr=cli.json) as stage, contextlib.suppress(KeyboardInterrupt):
        stage.scene("Open this link. The Sparks stay up until you press Ctrl-C.")
        if cli.json:
            print_json({"simulated": True, "url": stage.read("web")["url"], "home": str(stage.sim.home)})
            sys.stdout.flush()
        else:
            stage.type("web")
        home, folder = shlex.quote(str(stage.sim.home)), shlex.quote(str(stage.sim.folder))
        stage.tell(f"\nAnother link:    sparkctl --home {home} web")
        stage.tell(f"Break something: sparkctl sim break --dir {folder} unplug spark-b")
        signal.pause()

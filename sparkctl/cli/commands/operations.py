"""`operations`."""

import time

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.options import NUMBER, GlobalOptions, pass_options
from sparkctl.cli.output.terminal import one_line, print_table, say
from sparkctl.documents import Document


@click.command()
@click.option(
    "-n", "limit", type=NUMBER, default=20, metavar="COUNT", help="Show the newest COUNT. Default: 20."
)
@pass_options
def operations(cli: GlobalOptions, limit: int) -> int:
    """List the operations that run, are queued or have run, newest first.

    An operation is one piece of work on the cluster, such as an `up`, a job or a bench.

    \b
    Example:
      sparkctl operations
    """
    return call_and_show(cli, "operations", {"limit": limit}, _show)


def _show(document: Document) -> None:
    rows = [
        [
            str(one["id"]),
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(one["began"])),
            one["origin"],
            one["outcome"] or one["state"],
            ", ".join(one["nodes"]),
            one_line(one["headline"]),
        ]
        for one in document["operations"]
    ]
    if rows:
        print_table([["ID", "BEGAN", "ORIGIN", "STATE", "NODES", "WHAT"], *rows], "")
    else:
        say("No operation has run yet.")

"""`notify`."""

import click

from sparkctl.cli.client import ask
from sparkctl.cli.options import GlobalOptions, common_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.terminal import print_table
from sparkctl.documents import Document


@click.command()
@click.argument("text", default="This is a test. Changes in the cluster will arrive like this.")
@common_options
@click.pass_obj
def notify(cli: GlobalOptions, text: str) -> int:
    """Send a test message, or TEXT, to each receiver under `notify:` in cluster.yaml.

    The daemon sends it, as it does the real ones. Exits 1 if a receiver did not take it.

    \b
    Example:
      sparkctl notify
      sparkctl notify "the batch is done"
    """
    if not text.strip():
        raise click.UsageError("TEXT is empty; leave it out to send a test message")
    return print_result(cli, ask(cli, "notify", {"text": text}), _show)


def _show(document: Document) -> None:
    print_table(
        [
            [f"notify[{position}]", one["receiver"], "ok" if one["sent"] else "failed", one["error"] or ""]
            for position, one in enumerate(document["receivers"])
        ]
    )

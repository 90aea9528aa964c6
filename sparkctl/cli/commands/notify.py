"""`notify`."""

import click

from sparkctl.cli.client import call_and_show
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.terminal import print_table, say
from sparkctl.documents import Document


@click.command()
@click.argument("text", default="This is a test. Changes in the cluster will arrive like this.")
@pass_options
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
    return call_and_show(cli, "notify", {"text": text}, _show)


def _show(document: Document) -> None:
    rows = [
        [f"notify[{position}]", one["receiver"], "ok" if one["sent"] else "failed", one["error"] or ""]
        for position, one in enumerate(document["receivers"])
    ]
    print_table(rows)
    if not all(one["sent"] for one in document["receivers"]):
        say(
            "next: check each failed address under `notify:` in cluster.yaml, and that the daemon can reach it",
            err=True,
        )

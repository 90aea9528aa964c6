"""`events`."""

import time

import click

from sparkctl.cli.client import ask_and_show
from sparkctl.cli.options import GlobalOptions, follow_option, pass_options
from sparkctl.cli.output.terminal import clean, event_prefix, paint, print_json_line
from sparkctl.documents import Document


@click.command()
@click.option(
    "-n", "--lines", type=click.IntRange(0, 10**9), default=200, metavar="N", help="The newest N (200)."
)
@follow_option
@pass_options
def events(cli: GlobalOptions, lines: int, follow: bool) -> int:
    """Show what happened and why, oldest first.

    \b
    Example:
      sparkctl events -n 20
    """
    progress = print_json_line if cli.json else _show_event
    return ask_and_show(cli, "events", {"limit": lines, "follow": follow}, _show, progress)


def _show(document: Document) -> None:
    for event in document["events"]:
        _show_event(event)


def _show_event(event: Document) -> None:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event["time"]))
    click.echo(f"{when}  {paint(event['kind'].ljust(11))}  {clean(event_prefix(event) + event['message'])}")

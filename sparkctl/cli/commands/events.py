"""`events`."""

import time

import click

from sparkctl.cli.client import call_and_show, follow
from sparkctl.cli.options import GlobalOptions, follow_option, pass_options
from sparkctl.cli.output.terminal import clean, event_prefix, paint, print_json_line
from sparkctl.documents import Document


@click.command()
@click.option(
    "-n", "--lines", type=click.IntRange(0, 10**9), default=200, metavar="N", help="The newest N (200)."
)
@follow_option
@pass_options
def events(cli: GlobalOptions, lines: int, following: bool) -> int:
    """Show what happened and why, oldest first.

    \b
    Example:
      sparkctl events -n 20
    """
    if following:
        return follow(cli, "follow_events", {"limit": lines}, print_json_line if cli.json else _show_event)
    return call_and_show(cli, "events", {"limit": lines}, _show)


def _show(document: Document) -> None:
    for event in document["events"]:
        _show_event(event)


def _show_event(event: Document) -> None:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event["time"]))
    click.echo(f"{when}  {paint(event['kind'].ljust(11))}  {clean(event_prefix(event) + event['message'])}")

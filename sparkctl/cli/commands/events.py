"""`events`."""

import time

import click

from sparkctl.cli.client import call_and_show, follow
from sparkctl.cli.options import GlobalOptions, follow_option, pass_options
from sparkctl.cli.output.terminal import clean, event_prefix, paint, print_json_line
from sparkctl.cli.times import span, time_options
from sparkctl.documents import Document

USUAL_LIMIT = 200


@click.command()
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0, 10**9),
    metavar="N",
    help="Show the newest N. Default: 200, or all with --since.",
)
@time_options(None)
@click.option(
    "--kind", metavar="KIND", multiple=True, help="Show only these kinds, such as guard,recovering."
)
@click.option("--node", metavar="NODE", help="Show only the events of this node, or that name it.")
@follow_option
@pass_options
def events(
    cli: GlobalOptions,
    lines: int | None,
    since: float | None,
    until: float | None,
    kind: tuple[str, ...],
    node: str | None,
    following: bool,
) -> int:
    """Show what happened and why, oldest first.

    \b
    Example:
      sparkctl events --since 03:00 --node spark-b
    """
    kinds = [word.strip() for words in kind for word in words.split(",")]
    limit = (USUAL_LIMIT if since is None else 10**9) if lines is None else lines
    query = span(since, until) | {"limit": limit, "kind": kinds, "node": node}
    if following:
        return follow(cli, "follow_events", query, print_json_line if cli.json else _show_event)
    return call_and_show(cli, "events", query, _show)


def _show(document: Document) -> None:
    for event in document["events"]:
        _show_event(event)


def _show_event(event: Document) -> None:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event["time"]))
    click.echo(f"{when}  {paint(event['kind'].ljust(11))}  {clean(event_prefix(event) + event['message'])}")

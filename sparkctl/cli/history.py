"""`logs` and `events`."""

import time

import click

from sparkctl.cli.client import ask, conclude
from sparkctl.cli.common import Settings, clean, common_options, paint, print_json, say, subject
from sparkctl.documents import Document

follow_option = click.option(
    "-f", "--follow", is_flag=True, help="Keep printing; with --json, one object a line."
)


@click.command()
@click.argument("workload", required=False)
@click.option("--rank", type=click.IntRange(min=0), metavar="N", help="Only this rank.")
@click.option(
    "-n", "--lines", type=click.IntRange(min=0), default=100, metavar="N", help="Of each rank (100)."
)
@follow_option
@common_options
@click.pass_obj
def logs(cli: Settings, workload: str | None, rank: int | None, lines: int, follow: bool) -> int:
    """Show every rank's log, also of the attempts that failed.

    \b
    Example:
      sparkctl logs qwen --rank 1 -f
    """
    headed: set[tuple[int, int]] = set()

    def show_piece(piece: Document) -> None:
        if (piece["generation"], piece["rank"]) not in headed:
            headed.add((piece["generation"], piece["rank"]))
            failed = f", which failed: {piece['failure'].splitlines()[0]}" if piece["failure"] else ""
            place = f"{piece['workload']} rank {piece['rank']} on {piece['node']}"
            say(f"==> {place}, generation {piece['generation']}{failed}")
        if piece["error"]:
            say(f"error: cannot read it: {piece['error']}", err=True)
        for line in piece["lines"]:
            say(f"{piece['workload']}.{piece['rank']} | {line}")

    def show(document: Document) -> None:
        for piece in document["logs"]:
            show_piece(piece)
        if not document["logs"]:
            say("No rank has run yet.", err=True)

    body = {"workload": workload, "rank": rank, "lines": lines, "follow": follow}
    return conclude(cli, ask(cli, "logs", body, _as_a_line if cli.json else show_piece), show)


@click.command()
@click.option(
    "-n", "--lines", type=click.IntRange(0, 10**9), default=200, metavar="N", help="The newest N (200)."
)
@follow_option
@common_options
@click.pass_obj
def events(cli: Settings, lines: int, follow: bool) -> int:
    """Show what happened and why, oldest first.

    \b
    Example:
      sparkctl events -n 20
    """

    def show(document: Document) -> None:
        for event in document["events"]:
            _show_event(event)

    last = ask(cli, "events", {"limit": lines, "follow": follow}, _as_a_line if cli.json else _show_event)
    return conclude(cli, last, show)


def _show_event(event: Document) -> None:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event["time"]))
    click.echo(f"{when}  {paint(event['kind'].ljust(11))}  {clean(subject(event) + event['message'])}")


def _as_a_line(document: Document) -> None:
    print_json(document, one_line=True)

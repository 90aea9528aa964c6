"""`logs`."""

import click

from sparkctl.cli.client import call_and_show, follow
from sparkctl.cli.options import GlobalOptions, flag, follow_option, pass_options
from sparkctl.cli.output.terminal import print_json_line, say
from sparkctl.documents import Document


@click.command()
@click.argument("workload", required=False)
@click.option("--rank", type=click.IntRange(min=0), metavar="N", help="Show only this rank.")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(min=0),
    default=100,
    metavar="N",
    help="Show the last N lines of each rank. Default: 100.",
)
@flag("-p", "--previous", help="Show the log from before the last crash or stop.")
@follow_option
@pass_options
def logs(cli: GlobalOptions, /, following: bool, **query: object) -> int:
    """Show what the workloads have printed, also in starts that failed.

    A workload has one process on each of its nodes, called a rank. Each start of it is a new generation.

    \b
    Example:
      sparkctl logs qwen --rank 1 -f
    """
    headed: set[tuple[int, int, int | None]] = set()

    def show_piece(piece: Document) -> None:
        if (key := (piece["generation"], piece["rank"], piece["item"])) not in headed:
            headed.add(key)
            place = f"{piece['workload']} rank {piece['rank']} on {piece['node']}"
            which = f"item {piece['item']}" if piece["item"] else f"generation {piece['generation']}"
            failure = (piece["failure"] or "").partition("\n")[0].removeprefix(f"{which} ")
            say(f"==> {place}, {which}" + (f", which failed: {failure}" if failure else ""))
        if piece["error"]:
            say(f"error: cannot read this log: {piece['error']}", err=True)
        for line in piece["lines"]:
            say(f"{piece['workload']}.{piece['rank']} | {line}")

    def show(document: Document) -> None:
        for piece in document["logs"]:
            show_piece(piece)
        if not document["logs"]:
            say(
                "No workload has crashed or been stopped yet."
                if query["previous"]
                else "No workload has run yet.",
                err=True,
            )

    if following:
        return follow(cli, "follow_logs", query, print_json_line if cli.json else show_piece)
    return call_and_show(cli, "logs", query, show)

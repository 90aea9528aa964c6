"""`bench`."""

import functools
import re

import click

from sparkctl.api.measurements import MAX_CONCURRENCY
from sparkctl.cli.client import follow_to_end
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.speeds import show_speeds, show_step
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document


def _counts(context: click.Context, option: click.Parameter, text: str) -> list[int]:
    words = text.replace(",", " ").split()
    counts = [int(word) if re.fullmatch("[0-9]{1,3}", word) else 0 for word in words]
    if not counts or not all(1 <= count <= MAX_CONCURRENCY for count in counts):
        raise click.BadParameter(f'expected numbers from 1 to {MAX_CONCURRENCY}, such as 1,4,8, not "{text}"')
    return counts


def _percent(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?%?", text):
        raise click.BadParameter(f'expected a percentage below 100, such as 10, not "{text}"')
    return None if text is None else float(text.removesuffix("%"))


number_option = functools.partial(click.option, metavar="N", show_default=True)


@click.command()
@click.argument("workload", required=False)
@number_option(
    "--concurrency",
    metavar="N,N...",
    default="1,4,8,16",
    callback=_counts,
    help="The numbers of requests at once.",
)
@number_option("--runs", type=click.IntRange(1, 100), default=3, help="Runs at each.")
@number_option("--tokens", type=click.IntRange(8, 100_000), default=256, help="The longest answer.")
@click.option(
    "--no-slower-than",
    metavar="PERCENT",
    callback=_percent,
    help="Exit 1 if any speed is more than this below the last known-good's.",
)
@pass_options
def bench(cli: GlobalOptions, /, **body: object) -> int:
    """Measure the running model's speed, beside the last known-good's.

    Without WORKLOAD, the primary model's. A run during which anyone else used the model is spoiled, and then
    it exits 1.

    \b
    Example:
      sparkctl bench
      sparkctl bench --concurrency 1,4 --runs 2 --tokens 128 --no-slower-than 10
    """
    return print_result(cli, follow_to_end(cli, "bench", body, show_step), _show)


def _show(document: Document) -> None:
    show_speeds(document)
    runs = document["runs"]
    spoiled = [run for run in runs if run["spoiled"]]
    for run in spoiled:
        say(f"spoiled: a run at {run['concurrency']}: {run['spoiled']}")
    if spoiled:
        say(f"{len(spoiled)} of {len(runs)} runs are left out. Stop the other clients and run it again.")
    if not document["watched"]:
        say("warning: the engine did not count its open requests, so someone else's may have gone unseen")
    if document["too_slow"]:
        say(f"It is more than {document['no_slower_than']:g}% slower than before.")

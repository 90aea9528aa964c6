"""`history`."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import click

from sparkctl.cli.client import call
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output import charts
from sparkctl.cli.output.layout import pad, width_of
from sparkctl.cli.output.terminal import one_line, print_json_line, say, say_wrapped, terminal_size
from sparkctl.cli.times import span, time_options
from sparkctl.documents import Document
from sparkctl.units import GIB, show_moment, show_time

USUAL_COLUMNS = 100
MIN_WIDTH, MAX_WIDTH = 10, 160
LABEL_WIDTH = 11
RANGE_WIDTH = 20
MARKS_LISTED = 12
# The GPU is read every 15 seconds, so a point stands for at least that long.
LASTS_AT_LEAST = 20


class Row(NamedTuple):
    label: str
    unit: str
    scale: float
    summary: charts.Summary
    digits: int = 0


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)


ROWS = {
    "node_memory_available_bytes": Row("available", "GiB", GIB, min, 1),
    "node_gpu_clock_hertz": Row("clock", "MHz", 1e6, min),
    "node_gpu_power_watts": Row("power", "W", 1, _mean),
    "workload_tokens_per_second": Row("tokens", "a second", 1, _mean),
}


@click.command()
@time_options("24h")
@click.option("--node", metavar="NODE", help="Draw only this node.")
@pass_options
def history(cli: GlobalOptions, since: float | None, until: float | None, node: str | None) -> None:
    """Draw memory, clock, power and tokens a second over time, with incidents and switches marked.

    \b
    Example:
      sparkctl history --since 3h --node spark-b
    """
    query = span(since, until) | {"node": node}
    if cli.json:  # on one line, since indenting would give each number a line of its own
        print_json_line(call(cli, "history", query))
    else:
        _show(_in_most_detail(cli, query | {"name": list(ROWS)}))


def _in_most_detail(cli: GlobalOptions, query: Document) -> Document:
    """Ask again for finer readings if the recording is much shorter than the time asked for."""
    document, step = call(cli, "history", query), None
    while document["series"] and document["step"] != step:
        step, since = document["step"], _beginning(document)
        if document["until"] - since >= step * MAX_WIDTH or since - document["since"] < step:
            break
        document = call(cli, "history", query | {"since": since})
    return document


def _beginning(document: Document) -> float:
    """Start the chart at the first reading if most of it would otherwise be empty."""
    firsts = [*(one["points"][0][0] for one in document["series"]), *(mark[0] for mark in _marks(document))]
    return float(max(document["since"], min(firsts)))


def _show(document: Document) -> None:
    drawn = [one for name in ROWS for one in document["series"] if one["name"] == name]
    if not drawn:
        say("Nothing was recorded in that time. A node records while anything of sparkctl's runs there.")
        return
    marks, since = sorted(_marks(document)), _beginning(document)
    until, step = max(document["until"], since + 1), document["step"]
    width = min(
        MAX_WIDTH, max(MIN_WIDTH, (terminal_size()[0] or USUAL_COLUMNS) - LABEL_WIDTH - RANGE_WIDTH - 3)
    )
    # Like rows share a scale, so that one node's stuck clock stands out beside another's.
    peaks = sorted((max(value for _, value in one["points"]), one["name"]) for one in drawn)
    tops = {name: peak for peak, name in peaks}
    for subject in dict.fromkeys((one["node"], one["workload"]) for one in drawn):
        say(one_line(subject[0] or subject[1]))
        for series in (one for one in drawn if (one["node"], one["workload"]) == subject):
            row = ROWS[series["name"]]
            top = max(tops[series["name"]], row.scale)  # so that what is shown as 0 is not drawn as full
            values = charts.columns(
                series["points"], since, until, width, max(step, LASTS_AT_LEAST), row.summary
            )
            say(f"  {row.label:<{LABEL_WIDTH - 1}}{charts.line(values, top)}  {_range(series, row)}")
    cells = [" "] * width
    for moment, sign, _ in sorted(marks, key=lambda mark: mark[1] == "!"):
        cells[charts.column_of(moment, since, until, width)] = sign
    now, indent = time.time(), " " * (LABEL_WIDTH + 1)
    first, last = show_moment(since, now), show_moment(until, now)
    if marks:
        say((indent + "".join(cells)).rstrip())
    say(indent + pad(first + " ", width - width_of(last)) + last)
    each = show_time(max(1, round((until - since) / width)))
    of = "that time" if step * width <= until - since else f"the {show_time(step)} around it"
    say_wrapped(
        f"\nA column is {each}, and shows the lowest memory and clock of {of}. A blank column has no reading."
    )
    if len(marks) > MARKS_LISTED:
        say(f"  ({len(marks) - MARKS_LISTED} earlier marks are in `sparkctl why` and `sparkctl events`)")
    for moment, sign, text in marks[-MARKS_LISTED:]:
        say_wrapped(f"{sign} {show_moment(moment, now)}  {one_line(text)}")


def _marks(document: Document) -> Iterator[tuple[float, str, str]]:
    for one in document["incidents"]:
        place = f" on {one['node']}" if one["node"] else ""
        yield (
            one["time"],
            "!",
            f"{one['workload']} went down: {one['cause']}{place} (`sparkctl why {one['id']}`)",
        )
    yield from ((one["time"], "^", one["text"]) for one in document["switches"])


def _range(series: Document, row: Row) -> str:
    values = [value / row.scale for _, value in series["points"]]
    ends = dict.fromkeys(f"{value:.{row.digits}f}" for value in (min(values), max(values)))
    return f"{' to '.join(ends)} {row.unit}"

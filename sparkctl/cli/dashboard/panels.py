"""The parts of `top`: nodes, workloads and events."""

import time
from collections.abc import Callable, Mapping, Sequence

from rich.text import Text

from sparkctl.cli.dashboard.gauges import gpu_memory, memory_bar, shares, sparkline
from sparkctl.cli.output.layout import GAP
from sparkctl.cli.output.terminal import colour_of, event_prefix, one_line
from sparkctl.documents import Document
from sparkctl.units import GIB

History = Mapping[str, Sequence[float | None]]
# From this width there is room for the figures behind the bar, and for the endpoints.
WIDE = 120
MIN_GAUGE_WIDTH = 10
# Too little for another large model, and too little for a first start's kernels.
DISK_LOW, DISK_FULL = 100 * GIB, 5 * GIB
UNKNOWN = Text("-", "dim")
LEFT_ALIGNED = ("NODE", "MEMORY", "WORKLOAD", "STATE", "ENDPOINT")
MEMORY_PARTS = ("GPU", "OTHER", "CACHE", "FREE")
Row = dict[str, Text]
Gauge = Callable[[int], list[Text]]
"""Draws a column at the given width."""


def coloured(word: str) -> Text:
    return Text(word, colour_of(word) or "")


def _name(name: str) -> Text:
    text = Text(one_line(name))
    text.truncate(20, overflow="ellipsis")
    return text


def _figure(value: float | None, form: str, style: str = "") -> Text:
    return UNKNOWN if value is None else Text(form.format(value), style)


def _table(titles: Sequence[str], rows: Sequence[Row], width: int, at: int, gauge: Gauge) -> list[Text]:
    """Lay out rows under their titles, with a gauge as column `at` that takes the room which the others leave.

    In a narrow terminal the last columns are left out.
    """
    columns = [_column(title, [row.get(title, UNKNOWN) for row in rows]) for title in titles]
    room = width - sum(column[0].cell_len + len(GAP) for column in columns)
    while room < MIN_GAUGE_WIDTH and len(columns) > at + 1:
        room += columns.pop()[0].cell_len + len(GAP)
    columns.insert(at, gauge(max(room, MIN_GAUGE_WIDTH)))
    return [Text(GAP).join(cells) for cells in zip(*columns, strict=True)]


def _column(title: str, cells: Sequence[Text]) -> list[Text]:
    """Return the title and the cells, padded to one width."""
    width = max(len(title), *(cell.cell_len for cell in cells))
    return [
        _padded(cell, width, left=title.strip() in LEFT_ALIGNED) for cell in (Text(title, "bold"), *cells)
    ]


def _padded(cell: Text, width: int, *, left: bool) -> Text:
    space = " " * (width - cell.cell_len)
    return Text.assemble(cell, space) if left else Text.assemble(space, cell)


def node_lines(nodes: Sequence[Document], width: int) -> list[Text]:
    def bars(room: int) -> list[Text]:
        return _column("MEMORY".ljust(room), [_memory_gauge(node, room) for node in nodes])

    titles = ["NODE", "AVAILABLE", "CLOCK", "POWER", "RAILS", "DISK FREE"]
    if width >= WIDE:
        titles = ["NODE", *MEMORY_PARTS, "AVAILABLE", "CLOCK", "POWER", "BUSY", "RAILS", "DISK FREE"]
    return _table(titles, list(map(_node_row, nodes)), width, 1, bars)


def _memory_gauge(node: Document, room: int) -> Text:
    if node["memory_total"]:
        return memory_bar(node, room)
    return UNKNOWN if node["state"] == "up" else coloured(node["state"])


def _node_row(node: Document) -> Row:
    row = {"NODE": _name(node["name"]), "RAILS": _figure(node["rails"], "{}")}
    if node["rails"] is not None and node["rails"] < (node["rails_expected"] or 0):
        row["RAILS"] = Text(f"{node['rails']}/{node['rails_expected']}", "yellow")
    if node["memory_total"]:
        available = node["memory_available"]
        style = "red" if available < (node["guard_warn"] or 0) else ""
        row["AVAILABLE"] = _figure(available / GIB, "{:.1f} GiB", style)
        row |= {
            title: _figure(size / GIB, "{:5.1f}")
            for title, size in zip(MEMORY_PARTS, shares(node), strict=True)
        }
        if gpu_memory(node) is None:
            row["GPU"] = row["OTHER"] = UNKNOWN
    if (free := node.get("disk_free")) is not None:
        style = "red" if free < DISK_FULL else "yellow" if free < DISK_LOW else ""
        row["DISK FREE"] = _figure(free / GIB, "{:.1f} GiB" if free < DISK_LOW else "{:.0f} GiB", style)
    if gpu := node["gpu"]:
        style = {"fail": "red", "warn": "yellow"}.get(gpu["clock"]["level"], "")
        row["CLOCK"] = _figure(gpu["clock_mhz"], "{:4} MHz", style)
        row["POWER"] = _figure(gpu["watts"], "{:.0f} W")
        row["BUSY"] = _figure(gpu["utilization"], "{}%")
    return row


def workload_lines(workloads: Sequence[Document], history: History, width: int) -> list[Text]:
    def sparklines(room: int) -> list[Text]:
        return _column("", [sparkline(history.get(one["name"], []), room) for one in workloads])

    rows = list(map(_workload_row, workloads))
    titles = ["WORKLOAD", "STATE", *(["ENDPOINT"] if width >= WIDE else []), "REQUESTS", "KV USED", "TOK/S"]
    return _table(titles, rows, width, len(titles), sparklines) if rows else []


def _workload_row(workload: Document) -> Row:
    return {
        "WORKLOAD": _name(workload["name"]),
        "STATE": coloured(workload["state"]),
        "ENDPOINT": Text(one_line(workload["endpoint"] or "")),
        "REQUESTS": _figure(workload["requests"], "{:.0f}"),
        "KV USED": _kv(workload),
        "TOK/S": _figure(workload["tokens_per_second"], "{:.0f}"),
    }


def _kv(workload: Document) -> Text:
    used, tokens = workload["kv_used"], workload["kv_tokens"]
    share = _figure(used, "{:4.0%}", "yellow" if (used or 0) >= 0.9 else "")
    if not tokens:
        return share
    return Text.assemble(share, f" of {tokens / 1e6:.2f}M" if tokens >= 1e6 else f" of {tokens / 1e3:.0f}k")


def event_line(event: Document) -> Text:
    form = "%H:%M:%S" if time.time() - event["time"] < 86400 else "%b %d  "
    when = time.strftime(form, time.localtime(event["time"]))
    kind = _padded(coloured(event["kind"]), 12, left=True)
    return Text.assemble((when, "dim"), GAP, kind, " ", one_line(event_prefix(event) + event["message"]))

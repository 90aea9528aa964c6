"""The parts of `top`: nodes, workloads and events."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rich.text import Text

from sparkctl.cli.dashboard.gauges import gpu_memory, memory_bar, shares, sparkline
from sparkctl.cli.output.layout import GAP
from sparkctl.cli.output.problems import lacks_rails
from sparkctl.cli.output.terminal import colour_of, event_prefix, one_line
from sparkctl.documents import Document
from sparkctl.units import GIB

History = Mapping[str, Sequence[float | None]]
# From this width there is room for the figures behind the bar, and for the endpoints.
WIDE = 120
MIN_GAUGE_WIDTH = 10
UNKNOWN = Text("-", "dim")


class Column(NamedTuple):
    title: str
    cells: Sequence[Text]
    right: bool = True

    @property
    def width(self) -> int:
        return max(len(self.title), *(cell.cell_len for cell in self.cells))


def coloured(word: str) -> Text:
    return Text(word, colour_of(word) or "")


def _name(name: str) -> Text:
    text = Text(one_line(name))
    text.truncate(20, overflow="ellipsis")
    return text


def _figure(value: float | None, form: str, style: str = "") -> Text:
    return UNKNOWN if value is None else Text(form.format(value), style)


def _table(
    columns: Sequence[Column], at: int, title: str, gauge: Callable[[int, int], Text], width: int
) -> list[Text]:
    """A gauge in column `at` takes the room that the others leave. In a narrow terminal the last of them go."""
    columns = list(columns)
    while (room := width - sum(one.width + len(GAP) for one in columns)) < MIN_GAUGE_WIDTH and columns[
        at + 1 :
    ]:
        columns.pop()
    room = max(room, MIN_GAUGE_WIDTH)
    cells = [gauge(row, room) for row in range(len(columns[0].cells))]
    columns.insert(at, Column(title[:room].ljust(room), cells, right=False))
    rows = zip(*([Text(one.title, "bold"), *one.cells] for one in columns), strict=True)
    sizes = [(one.width, one.right) for one in columns]
    return [
        Text(GAP).join(_aligned(cell, *size) for cell, size in zip(row, sizes, strict=True)) for row in rows
    ]


def _aligned(cell: Text, width: int, right: bool) -> Text:
    space = " " * (width - cell.cell_len)
    return Text.assemble(space, cell) if right else Text.assemble(cell, space)


def node_lines(nodes: Sequence[Document], width: int) -> list[Text]:
    def bar(row: int, room: int) -> Text:
        if nodes[row]["memory_total"]:
            return memory_bar(nodes[row], room)
        return UNKNOWN if nodes[row]["state"] == "up" else coloured(nodes[row]["state"])

    rows = [_figures(node) for node in nodes]
    brief = ("AVAILABLE", "CLOCK", "POWER", "RAILS")
    titles = ("GPU", "OTHER", "CACHE", "FREE", *brief[:3], "BUSY", "RAILS") if width >= WIDE else brief
    columns = [Column("NODE", [_name(node["name"]) for node in nodes], right=False)]
    columns += [Column(title, [row.get(title, UNKNOWN) for row in rows]) for title in titles]
    return _table(columns, 1, "MEMORY", bar, width)


def _figures(node: Document) -> dict[str, Text]:
    figures = {"RAILS": _figure(node["rails"], "{}")}
    if lacks_rails(node):
        figures["RAILS"] = Text(f"{node['rails']}/{node['rails_expected']}", "yellow")
    if node["memory_total"]:
        available = node["memory_available"]
        style = "red" if available < (node["guard_warn"] or 0) else ""
        figures["AVAILABLE"] = _figure(available / GIB, "{:.1f} GiB", style)
        parts = list(zip(("GPU", "OTHER", "CACHE", "FREE"), shares(node), strict=True))
        figures |= {
            title: _figure(size / GIB, "{:5.1f}") for title, size in parts[2 * (gpu_memory(node) is None) :]
        }
    if gpu := node["gpu"]:
        style = {"fail": "red", "warn": "yellow"}.get(gpu["clock"]["level"], "")
        figures["CLOCK"] = _figure(gpu["clock_mhz"], "{:4} MHz", style)
        figures["POWER"] = _figure(gpu["watts"], "{:.0f} W")
        figures["BUSY"] = _figure(gpu["utilization"], "{}%")
    return figures


def workload_lines(workloads: Sequence[Document], history: History, width: int) -> list[Text]:
    if not workloads:
        return []
    columns = [
        Column("WORKLOAD", [_name(one["name"]) for one in workloads], right=False),
        Column("STATE", [coloured(one["state"]) for one in workloads], right=False),
        Column("REQUESTS", [_figure(one["requests"], "{:.0f}") for one in workloads]),
        Column("KV USED", [_kv(one) for one in workloads]),
        Column("TOK/S", [_figure(one["tokens_per_second"], "{:.0f}") for one in workloads]),
    ]
    if width >= WIDE:
        columns.insert(
            2, Column("ENDPOINT", [Text(one_line(one["endpoint"] or "")) for one in workloads], right=False)
        )
    return _table(
        columns,
        len(columns),
        "",
        lambda row, room: sparkline(history.get(workloads[row]["name"], []), room),
        width,
    )


def _kv(workload: Document) -> Text:
    used, tokens = workload["kv_used"], workload["kv_tokens"]
    share = _figure(used, "{:4.0%}", "yellow" if (used or 0) >= 0.9 else "")
    if not tokens:
        return share
    return Text.assemble(share, f" of {tokens / 1e6:.2f}M" if tokens >= 1e6 else f" of {tokens / 1e3:.0f}k")


def event_line(event: Document) -> Text:
    when = time.strftime(
        "%H:%M:%S" if time.time() - event["time"] < 86400 else "%b %d  ", time.localtime(event["time"])
    )
    return Text.assemble(
        (when, "dim"),
        GAP,
        _aligned(coloured(event["kind"]), 12, False),
        " ",
        one_line(event_prefix(event) + event["message"]),
    )

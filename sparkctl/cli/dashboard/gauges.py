"""The memory bar and the sparkline. Each part has a shape as well as a colour, so both read without colour."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from sparkctl.documents import Document

LEVELS = "▁▂▃▄▅▆▇█"
IN_ASCII = str.maketrans("▁▂▃▄▅▆▇█▒░·│┃▓…", "_.-~=+*#+-.|!%>")


class Part(NamedTuple):
    name: str
    shape: str
    style: str


FILLS = (
    Part("GPU", "█", "green"),
    Part("other", "▒", "magenta"),
    Part("cache", "░", "blue"),
    Part("free", "·", "dim"),
)
RESERVE, GUARD = Part("reserve", "│", "cyan"), Part("guard", "┃", "red")
UNSPLIT = Part("used", "▓", "yellow")
"""The GPU's share and the rest together, where nvidia-smi does not tell them apart."""


def for_stdout(text: str) -> str:
    """Return the text in ASCII if the terminal's encoding has no block characters."""
    return text if sys.stdout.encoding.lower().startswith("utf") else text.translate(IN_ASCII)


def shares(node: Document) -> tuple[int, int, int, int]:
    """Split a node's memory into GPU, other, cache and free. The last two make up what is available."""
    used, available = node["memory_total"] - node["memory_available"], node["memory_available"]
    gpu, free = min(used, gpu_memory(node) or 0), min(available, node["memory_free"])
    return gpu, used - gpu, available - free, free


def gpu_memory(node: Document) -> int | None:
    memory: int | None = node["gpu"] and node["gpu"]["memory"]
    return memory


def memory_bar(node: Document, width: int) -> Text:
    total: int = node["memory_total"]

    def cell(size: int) -> int:
        return round(width * size / total)

    fills = FILLS if gpu_memory(node) is not None else (UNSPLIT, UNSPLIT, *FILLS[2:])
    cells: list[Part] = []
    edge = 0
    for part, size in zip(fills, shares(node), strict=True):
        edge += size
        cells += [part] * (cell(edge) - len(cells))
    for line, size in ((RESERVE, node["reserve"]), (GUARD, node["guard_act"])):
        if size and size < total:
            cells[min(width - 1, cell(total - size))] = line
    return Text.assemble(*((part.shape, part.style) for part in cells))


def legend(nodes: Sequence[Document]) -> Text:
    unsplit = any(node["memory_total"] and gpu_memory(node) is None for node in nodes)
    parts = (*FILLS, *([UNSPLIT] if unsplit else []), RESERVE, GUARD)
    entries = (Text.assemble((part.shape, part.style), (f" {part.name}", "dim")) for part in parts)
    return Text("  ").join(entries)


def sparkline(rates: Sequence[float | None], width: int) -> Text:
    """Draw rates from zero to the highest shown, the newest on the right. A gap is a moment without a reading."""
    shown = rates[-width:]
    peak = max(filter(None, shown), default=1)
    line = Text(" " * (width - len(shown)))
    for rate in shown:
        if rate:
            line.append(LEVELS[max(1, round(rate / peak * (len(LEVELS) - 1)))], "cyan")
        else:
            line.append(" " if rate is None else LEVELS[0], "dim")
    return line

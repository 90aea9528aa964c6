"""Draws figures over time as one line of text. What was not seen stays blank."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence

BLOCKS = "▁▂▃▄▅▆▇█"
PLAIN = "_.-=+*#@"
Summary = Callable[[list[float]], float]


def column_of(time: float, since: float, until: float, width: int) -> int:
    return min(width - 1, max(0, int((time - since) / ((until - since) or 1) * width)))


def columns(
    points: Iterable[Sequence[float]], since: float, until: float, width: int, lasts: float, summary: Summary
) -> list[float | None]:
    """Give each column the summary of its points. A point stands for `lasts` seconds, or until the next one."""
    found: list[list[float]] = [[] for _ in range(width)]
    held: list[float | None] = [None] * width
    for time, value in points:
        first, last = (
            column_of(time, since, until, width),
            column_of(time + lasts * 0.999, since, until, width),
        )
        found[first].append(value)
        held[first + 1 : last + 1] = [value] * (last - first)
    return [summary(own) if own else value for own, value in zip(found, held, strict=True)]


def line(values: Sequence[float | None], top: float) -> str:
    """From zero to `top`, so that a small change looks small."""
    marks = BLOCKS if (sys.stdout.encoding or "utf").lower().startswith("utf") else PLAIN

    def mark(value: float) -> str:
        return marks[min(len(marks) - 1, max(0, math.floor(value / (top or 1) * len(marks))))]

    return "".join(" " if value is None else mark(value) for value in values)

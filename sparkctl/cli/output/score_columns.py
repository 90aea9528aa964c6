"""Turns the rows of `compare` and `scoreboard` into cells. A column that no row has anything for is left out."""

import time
from collections.abc import Callable, Iterator, Sequence

from sparkctl.documents import Document
from sparkctl.units import GIB, show_count, show_size, show_time

Cell = str | int | float | None
Column = tuple[str, Callable[[Document], Cell]]
MAX_CAUSE_LENGTH = 300


def build_of(row: Document) -> str:
    return " ".join([row["profile"], *row["set"], *(["(again)"] if row.get("again") else [])])


def remarks(row: Document) -> list[str]:
    """Say what the figures do not: why a row failed, what it missed, and what the owner noted."""
    said = [" ".join(row["error"].split())[:MAX_CAUSE_LENGTH]] if row["error"] else []
    for verdict, words in (("fail", "fails"), ("unknown", "gave no answer to")):
        names = [one["name"] for one in row["checks"] if one["verdict"] == verdict and one["right"] is None]
        said += [f"{words} {', '.join(names)}"] if names else []
    said += ["is slower than allowed"] if row["too_slow"] else []
    said += [f"guard on {act}" for act in row["guard"]]
    if (side := row["side_load"]) and side["exit"] != 0:
        ending = f"exited {side['exit']}" if side["exit"] else f"was ended after {show_time(side['seconds'])}"
        said.append(": ".join(filter(None, [f"the side load {ending}", side["last_line"]])))
    return [*said, *row["notes"]]


def table(rows: Sequence[Document], *, dated: bool, numbers: bool = False) -> list[list[Cell]]:
    """With `numbers`, figures stay numbers for a spreadsheet, and the titles give their units."""
    columns: list[Column] = [("RELEASE", lambda row: row["release"]), ("BUILD", build_of)]
    columns += [*_speeds(rows, numbers), *_sizes(numbers), *_checks(rows, numbers)]
    if dated:
        columns += [
            ("DATE", lambda row: time.strftime("%Y-%m-%d %H:%M", time.localtime(row["time"]))),
            ("DRIVER", lambda row: _of_nodes(row, "driver")),
            ("CLOCK MHZ", lambda row: _of_nodes(row, "clock_mhz")),
            ("METHOD", lambda row: row["method"]),
        ]
    cells = [[title, *map(read, rows)] for title, read in columns]
    kept = [column for column in cells if any(cell is not None for cell in column[1:]) or not rows]
    return [list(line) for line in zip(*kept, strict=True)]


def _of_nodes(row: Document, key: str) -> Cell:
    values = list(dict.fromkeys(node[key] for node in row["nodes"] if node[key]))
    return " / ".join(map(str, values)) if values[1:] else next(iter(values), None)


def _speeds(rows: Sequence[Document], numbers: bool) -> Iterator[Column]:
    def speed(size: int, count: int) -> Callable[[Document], Cell]:
        def read(row: Document) -> Cell:
            found = next(
                (one for one in row["speeds"] if (one["context"], one["concurrency"]) == (size, count)), None
            )
            if not found or not (value := found["tokens_per_second"]):
                return None
            if numbers:
                return float(value)
            change = found["change_percent"]
            note = "" if change is None else " (noise)" if found["noise"] else f" ({change:+.0f}%)"
            return f"{value:.1f}{note}"

        return read

    def prefill(size: int) -> Callable[[Document], Cell]:
        def read(row: Document) -> Cell:
            value = next((one["tokens_per_second"] for one in row["prefill"] if one["context"] == size), None)
            return value if numbers or value is None else f"{value:,.0f}"

        return read

    levels = sorted({(one["context"], one["concurrency"]) for row in rows for one in row["speeds"]})
    for size in dict.fromkeys(size for size, _ in levels):
        at = f"@{show_count(size)}" if size else ""
        yield from ((f"C{count}{at}", speed(size, count)) for own, count in levels if own == size)
        yield f"PREFILL{at}", prefill(size)

    def beside(row: Document) -> Cell:
        value = row["side_load"] and row["side_load"]["tokens_per_second"]
        return value if numbers or value is None else f"{value:.1f}"

    yield "C1 BESIDE", beside


def _sizes(numbers: bool) -> Iterator[Column]:
    def shown(key: str, show: Callable[[int], Cell]) -> Callable[[Document], Cell]:
        return lambda row: None if row[key] is None else show(row[key])

    if numbers:
        yield "KV TOKENS", shown("kv_tokens", int)
        yield "LOWEST GIB", shown("lowest_available", lambda size: round(size / GIB, 1))
        yield "START SECONDS", shown("start_seconds", float)
    else:
        yield "KV", shown("kv_tokens", show_count)
        yield "LOWEST", shown("lowest_available", show_size)
        yield "START", shown("start_seconds", show_time)


def _checks(rows: Sequence[Document], numbers: bool) -> Iterator[Column]:
    out_of = " of " if numbers else "/"  # a spreadsheet takes 7/8 for a date

    def api(row: Document) -> Cell:
        verdicts = [one["verdict"] for one in row["checks"] if one["asked"] is None]
        return f"{verdicts.count('ok')}{out_of}{len(verdicts)}" if verdicts else None

    def score(question: tuple[str, str | None]) -> Callable[[Document], Cell]:
        def read(row: Document) -> Cell:
            own = (one for one in row["checks"] if (one["name"], one["effort"]) == question)
            return next(
                (f"{one['right']}{out_of}{one['asked']}" for one in own if one["right"] is not None), None
            )

        return read

    yield "API", api
    questions = ((one["name"], one["effort"]) for row in rows for one in row["checks"] if one["asked"])
    for question in dict.fromkeys(questions):
        yield " ".join(filter(None, question)), score(question)

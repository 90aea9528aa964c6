"""Prints a comparison, its plan and the scoreboard: for a terminal, as Markdown, and as CSV."""

import csv
import io
import re
from collections.abc import Sequence

from sparkctl.cli.output.score_columns import Cell, build_of, remarks, table
from sparkctl.cli.output.terminal import one_line, print_table, say, say_wrapped
from sparkctl.documents import Document
from sparkctl.units import show_time


def _text(cell: Cell) -> str:
    return "-" if cell is None else str(cell)


def show_rows(rows: Sequence[Document], *, dated: bool) -> None:
    print_table([list(map(_text, line)) for line in table(rows, dated=dated)])
    # A release's notes are on each of its rows.
    for remark in dict.fromkeys(
        (row["release"], build_of(row | {"again": False}), one) for row in rows for one in remarks(row)
    ):
        release, build, text = remark
        say_wrapped(one_line(f"{build}{f' (release {release})' if release else ''}: {text}"))


def show_comparison(document: Document) -> None:
    if not (rows := [*document["rows"], *filter(None, [document["drift"]])]):
        return
    show_rows(rows, dated=False)
    if method := next((row["method"] for row in rows if row["method"]), None):
        say_wrapped(f"C1 is tokens/s at one request, and so on. Method: {method}.")
    if any(speed["change_percent"] is not None for row in rows for speed in row["speeds"]):
        say_wrapped(
            f"Changes are against release {document['against']}. One that is within the spread of the runs, "
            "or within the drift of the row that was measured again, is noise."
        )


def _roughly(seconds: int) -> str:
    return show_time(round(seconds / 60) * 60 if seconds > 90 else seconds)


def show_plan(plan: Document) -> None:
    lines = [["ROW", "BUILD", "CHECKS", "ABOUT"]]
    for number, row in enumerate(plan["rows"], 1):
        build = build_of(row) + (f" (release {row['release']})" if row["release"] else "")
        level = "fail" if row["error"] else "warn" if row["warnings"] else "ok"
        lines.append([str(number), build, level, _roughly(row["seconds"])])
    print_table(lines)
    findings: dict[str, list[str]] = {}
    for number, row in enumerate(plan["rows"], 1):
        for finding in filter(None, [row["error"], *(f"warning: {one}" for one in row["warnings"])]):
            findings.setdefault(finding, []).append(str(number))
    for finding, numbers in findings.items():
        say_wrapped(f"row {', '.join(numbers)}: {finding}")
    say(f"Method: {plan['method']}.")
    ending = f"go back to release {plan['returns_to']}" if plan["returns_to"] else "leave nothing up"
    guess = " That is partly a guess, since not all of it has been done before." if plan["guessed"] else ""
    say_wrapped(f"It would take about {_roughly(plan['seconds'])} in all, and then {ending}.{guess}")


def _with_remarks(rows: Sequence[Document], *, numbers: bool) -> list[list[Cell]]:
    said = ["NOTES", *("; ".join(remarks(row)) or None for row in rows)]
    return [[*line, text] for line, text in zip(table(rows, dated=True, numbers=numbers), said, strict=True)]


def as_markdown(rows: Sequence[Document]) -> str:
    def escaped(cell: Cell) -> str:
        return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", one_line(_text(cell)))

    titles, *lines = [list(map(escaped, line)) for line in _with_remarks(rows, numbers=False)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, ["---"] * len(titles), *lines))


def as_csv(rows: Sequence[Document]) -> str:
    titles, *lines = _with_remarks(rows, numbers=True)
    typed = [title in ("BUILD", "NOTES") for title in titles]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_as_text(title, True) for title in titles)
    writer.writerows(map(_as_text, line, typed) for line in lines)
    return text.getvalue().removesuffix("\n")


def _as_text(cell: Cell, is_the_owners: bool) -> Cell:
    """Keep a spreadsheet from running a text as a formula, or reading the owner's `3-4` as a date."""
    if not isinstance(cell, str):
        return cell
    text = one_line(cell)
    # Where the list separator is a semicolon, one inside a text starts a new cell.
    text = re.sub(r"(^|;)(?=\s*\"?[-=+@\uff0b\uff0d\uff1d\uff20])", r"\1'", text)
    return f"'{text}" if is_the_owners and re.fullmatch(r"(?i)\d[\d\s.,:/e%+-]*|true|false", text) else text

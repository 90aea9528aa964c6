"""Prints what the checks have found."""

from collections import Counter

import click

from sparkctl.cli.output.terminal import clean, paint, print_table, say
from sparkctl.documents import Document

WORST_FIRST = ("fail", "warn", "unknown", "ok")


def show_preflight(document: Document, verbose: bool) -> None:
    findings = document["findings"]
    nodes = list(dict.fromkeys(finding["node"] for finding in findings))
    # Each block fits 80 columns, however many nodes there are.
    step = max(1, (80 - len("driver-match")) // (2 + max([len("unknown"), *map(len, nodes)])))
    for start in range(0, len(nodes), step):
        print_table(_table(findings, nodes[start : start + step]))
        say()
    show_problems(findings, passes_too=verbose)
    levels = Counter(finding["level"] for finding in findings)
    counts = [f"{levels['fail']} failed" if levels["fail"] else "nothing failed"]
    words = {"warn": "warned", "unknown": "unknown"}
    counts += [f"{levels[level]} {word}" for level, word in words.items() if levels[level]]
    say(f"{document['profile'] or 'The hosts'}: {', '.join(counts)}.")


def _table(findings: list[Document], nodes: list[str]) -> list[list[str]]:
    rows = [["", *nodes]]
    for check in dict.fromkeys(finding["check"] for finding in findings):
        of_check = [finding for finding in findings if finding["check"] == check]
        levels = ([finding["level"] for finding in of_check if finding["node"] == node] for node in nodes)
        rows.append([check, *(min(found, key=WORST_FIRST.index, default="-") for found in levels)])
    return rows


def show_problems(findings: list[Document], *, passes_too: bool = False) -> None:
    """Print each finding once, with all its nodes. Remedies are not wrapped, so that they can be pasted."""
    problems: dict[tuple[str, str, str, str | None], list[str]] = {}
    for finding in sorted(findings, key=lambda finding: WORST_FIRST.index(finding["level"])):
        if passes_too or finding["level"] != "ok":
            key = (finding["level"], finding["check"], finding["message"], finding["remedy"])
            problems.setdefault(key, []).append(finding["node"])
    for (level, check, message, remedy), nodes in problems.items():
        click.echo(f"{paint(level)}: " + clean(f"{check} on {', '.join(nodes)}: {message}"))
        if remedy:
            say(f"  next: {remedy}")

"""Prints what takes room on the nodes, and what a prune removes."""

import time
from collections.abc import Sequence

import click

from sparkctl.cli.output.terminal import one_line, print_table, say, say_wrapped, table_lines, terminal_size
from sparkctl.documents import Document
from sparkctl.units import show_amount
from sparkctl.wording import counted

NEEDS_SHOWN = 2


def show_usage(document: Document) -> None:
    for node in dict.fromkeys(one["node"] for one in (*document["disks"], *document["items"])):
        items = [item for item in document["items"] if item["node"] == node]
        total = show_amount(sum(item["bytes"] for item in items))
        say_wrapped(f"{node} has {_room(document, node)}. What is listed here takes {total}.")
        rows = [[item["kind"], item["name"], _size(item), _ago(item), _needs(item)] for item in items]
        if rows:
            print_table([["KIND", "NAME", "SIZE", "LAST USED", "NEEDED BY"], *rows], "  ")
        say()
    if any(item["shared_bytes"] for item in document["items"]):
        say_wrapped("+ It also shares files or layers with another row, which counts them.")
    if document["prunable_bytes"]:
        say_wrapped(f"`sparkctl disk prune` would free {show_amount(document['prunable_bytes'])}.")
    if any(not item["needed_by"] and not item["from_sparkctl"] for item in document["items"]):
        say_wrapped(
            "What did not come from sparkctl is removed only by its name, with `sparkctl disk prune NAME`."
        )
    _show_problems(document)


def show_plan(plan: Document, err: bool = False) -> None:
    if plan["items"]:
        say(
            f"This would remove {counted(len(plan['items']), 'item')}, and free {show_amount(plan['bytes'])}:",
            err=err,
        )
        rows = [
            [one["node"], one["kind"], one["name"], _size(one), _ago(one), _loss(one)]
            for one in plan["items"]
        ]
        titles = [
            "NODE",
            "KIND",
            "NAME",
            "FREES",
            "LAST USED",
            "NOTE" if any(row[-1] for row in rows) else "",
        ]
        click.echo("\n".join(table_lines([titles, *rows], "  ", terminal_size()[0])), err=err)
        if any(item["shared_bytes"] for item in plan["items"]):
            say(
                "+ The rest of its size is shared with something else, or hard-linked from elsewhere.",
                err=err,
            )
    else:
        say(
            "There is nothing to remove. `sparkctl disk` shows what needs each thing, and its last use.",
            err=err,
        )
    _show_spared(plan, err)
    _show_problems(plan)


def show_removal(result: Document) -> None:
    _show_spared(result, False)
    nodes = dict.fromkeys(item["node"] for item in result["items"])
    room = "".join(f" {node} now has {_room(result, node)}." for node in nodes)
    say_wrapped(
        f"Removed {counted(len(result['items']), 'item')}, which freed {show_amount(result['bytes'])}.{room}"
    )


def _show_spared(document: Document, err: bool) -> None:
    for spared in document["spared"]:
        say(
            one_line(f"{spared['item']['name']} stays on {spared['item']['node']}: {spared['reason']}"),
            err=err,
        )


def _show_problems(document: Document) -> None:
    for problem in document["problems"]:
        say(f"warning: {problem}", err=True)


def _room(document: Document, node: str) -> str:
    disks = [disk for disk in document["disks"] if disk["node"] == node]
    rooms = (
        f"{show_amount(one['free'])} free of {show_amount(one['total'])}"
        + (f" for {one['folder']}" if disks[1:] else "")
        for one in disks
    )
    return ", and ".join(rooms) or "an unknown amount free"


def _size(item: Document) -> str:
    return show_amount(item["bytes"]) + (" +" if item["shared_bytes"] else "")


def _ago(item: Document) -> str:
    if item["last_used"] is None:
        return "not known"
    seconds = time.time() - item["last_used"]
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // length)) >= 1:
            return f"{counted(count, unit)} ago"
    return "just now"


def _listed(needs: Sequence[str]) -> str:
    more = f", and {len(needs) - NEEDS_SHOWN} more" if needs[NEEDS_SHOWN + 1 :] else ""
    return ", ".join(needs[:NEEDS_SHOWN] if more else needs) + more


def _needs(item: Document) -> str:
    if item["needed_by"]:
        return _listed(item["needed_by"])
    if item["obstacle"]:
        return f"nothing, but {item['obstacle']}"
    return "nothing" if item["from_sparkctl"] else "nothing (not from sparkctl)"


def _loss(item: Document) -> str:
    notes = [
        "" if item["from_sparkctl"] else "sparkctl did not fetch it",
        f"{_listed(item['needed_by'])} will no longer start" if item["needed_by"] else "",
    ]
    return "; ".join(filter(None, notes))

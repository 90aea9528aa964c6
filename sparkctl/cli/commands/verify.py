"""`verify`."""

import functools

import click

from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.terminal import print_json, print_table, say
from sparkctl.documents import Document
from sparkctl.errors import Exit
from sparkctl.units import show_amount


@click.command()
@click.argument("profile")
@pass_options
def verify(cli: GlobalOptions, profile: str) -> int:
    """Hash a profile's weights on every node, and change nothing.

    Exits 1 if a copy is missing, damaged, unreadable or different, or a node does not answer.

    \b
    Example:
      sparkctl verify glm-tp2
    """
    from sparkctl.cli.transfers import run_on_nodes
    from sparkctl.weights import verify as verifying

    document = run_on_nodes(cli.home, profile, functools.partial(verifying.verify, profile=profile))
    (print_json if cli.json else _show_verify)(document)
    return Exit.OK if document["ok"] else Exit.FAILED


def _show_verify(document: Document) -> None:
    if not (rows := document["models"]):
        say(f"{document['profile']} names no weights on the nodes.")
        return
    table = [[r["model"], r["node"], r["state"], str(r["files"]), show_amount(r["bytes"])] for r in rows]
    print_table([["MODEL", "NODE", "STATE", "GOOD FILES", "SIZE"], *table])
    for row in rows:
        if row["state"] not in ("verified", "same"):
            say(f"\n{row['model']} on {row['node']}: {row['message']}")
            if row["remedy"]:
                say(f"  next: {row['remedy']}")
    if any(row["state"] == "same" for row in rows):
        say("\nsame: no hashes are recorded, so the copies were held only to each other.")

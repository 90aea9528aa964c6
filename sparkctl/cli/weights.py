"""`sync` and `verify`."""

import os
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING

import click

from sparkctl.cli.common import Settings, common_options, print_json, print_table, say
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit, suggest
from sparkctl.units import show_amount

if TYPE_CHECKING:
    from sparkctl.weights.crew import Crew
    from sparkctl.weights.items import Item


@click.command()
@click.argument("profile")
@click.option("--from", "source", metavar="NODE", help="Where copies differ, take this node's as right.")
@click.option(
    "--include", metavar="PATTERN", multiple=True, help="Download only these files. May be repeated."
)
@common_options
@click.pass_obj
def sync(cli: Settings, profile: str, source: str | None, include: tuple[str, ...]) -> None:
    """Put a profile's weights and images on every node that needs them.

    Downloads once, copies from node to node, and replaces only the files that are missing or damaged.
    Ctrl-C stops it, and the next sync goes on from there.

    \b
    Example:
      sparkctl sync glm-tp2
    """
    from sparkctl.weights import sync as syncing
    from sparkctl.weights.errand import Options

    async def work(crew: "Crew", items: list["Item"]) -> Document:
        if source is not None and source not in crew.fleet:
            raise ConfigError(f'--from: there is no node "{source}"; {suggest(source, crew.fleet)}')
        return await syncing.sync(crew, items, Options(profile, source, include))

    try:
        document = _on_the_nodes(cli, profile, work)
    except KeyboardInterrupt:
        say(f"Stopped: {syncing.RESUMES}.", err=True)
        raise
    (print_json if cli.json else _show_sync)(document)


@click.command()
@click.argument("profile")
@common_options
@click.pass_obj
def verify(cli: Settings, profile: str) -> int:
    """Hash a profile's weights on every node, and change nothing.

    Exits 1 if a copy is missing, damaged, unreadable or different, or a node does not answer.

    \b
    Example:
      sparkctl verify glm-tp2
    """
    from sparkctl.weights import verify as verifying

    document = _on_the_nodes(cli, profile, lambda crew, items: verifying.verify(crew, profile, items))
    (print_json if cli.json else _show_verify)(document)
    return Exit.OK if document["ok"] else Exit.FAILED


def _on_the_nodes(
    cli: Settings, profile: str, work: Callable[["Crew", list["Item"]], Coroutine[None, None, Document]]
) -> Document:
    from sparkctl.cli.bars import showing_bytes
    from sparkctl.config.files import load_cluster
    from sparkctl.remote.ssh import Access
    from sparkctl.setup.visit import Visit
    from sparkctl.weights.crew import Crew
    from sparkctl.weights.items import items_of

    cluster = load_cluster(cli.home)
    items = items_of(cli.home, cluster, profile)
    access = Access(cli.home.daemon_key, cluster.ssh_config, os.environ.get("SSH_AUTH_SOCK"))
    with Visit(cluster.nodes, access) as visit, showing_bytes() as display:
        return visit.run(work(Crew(visit.fleet, display), items))


def _show_sync(document: Document) -> None:
    for copy in document["copies"]:
        files = copy["files"]
        what = f"{files[0]} of " if len(files) == 1 else f"{len(files)} files of " if files else ""
        size = f" ({show_amount(copy['bytes'])})" if copy["bytes"] else ""
        say(f"{copy['node']}: got {what}{copy['name']} from {copy['from']}{size}")
    if not document["items"]:
        say(f"{document['profile']} names no weights or images on the nodes.")
    else:
        lead = "" if document["copies"] else "Nothing to copy. "
        say(
            f"{lead}Every node of {document['profile']} has {', '.join(i['name'] for i in document['items'])}."
        )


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

"""`sync`."""

from typing import TYPE_CHECKING

import click

from sparkctl.cli.options import GlobalOptions, common_options
from sparkctl.cli.output.terminal import print_json, say
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, suggest
from sparkctl.units import show_amount

if TYPE_CHECKING:
    from sparkctl.weights.items import Item
    from sparkctl.weights.session import TransferSession
from sparkctl.cli.transfers import run_on_nodes


@click.command()
@click.argument("profile")
@click.option("--from", "source", metavar="NODE", help="Where copies differ, take this node's as right.")
@click.option(
    "--include", metavar="PATTERN", multiple=True, help="Download only these files. May be repeated."
)
@common_options
@click.pass_obj
def sync(cli: GlobalOptions, profile: str, source: str | None, include: tuple[str, ...]) -> None:
    """Put a profile's weights and images on every node that needs them.

    Downloads once, copies from node to node, and replaces only the files that are missing or damaged.
    Ctrl-C stops it, and the next sync goes on from there.

    \b
    Example:
      sparkctl sync glm-tp2
    """
    from sparkctl.weights import sync as syncing
    from sparkctl.weights.transfer import SyncOptions

    async def work(session: "TransferSession", items: list["Item"]) -> Document:
        if source is not None and source not in session.fleet:
            raise ConfigError(f'--from: there is no node "{source}"; {suggest(source, session.fleet)}')
        return await syncing.sync(session, items, SyncOptions(profile, source, include))

    try:
        document = run_on_nodes(cli, profile, work)
    except KeyboardInterrupt:
        say(f"Stopped: {syncing.RESUME_HINT}.", err=True)
        raise
    (print_json if cli.json else _show_sync)(document)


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

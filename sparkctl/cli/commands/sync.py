"""`sync`."""

import functools

import click

from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.terminal import print_json, say
from sparkctl.documents import Document
from sparkctl.units import show_amount


@click.command()
@click.argument("profile")
@click.option("--from", "source", metavar="NODE", help="Where copies differ, take this node's as right.")
@click.option(
    "--include", metavar="PATTERN", multiple=True, help="Download only these files. May be repeated."
)
@pass_options
def sync(cli: GlobalOptions, profile: str, source: str | None, include: tuple[str, ...]) -> None:
    """Put a profile's weights and images on every node that needs them.

    Downloads once, copies from node to node, and replaces only the files that are missing or damaged.
    Ctrl-C stops it, and the next sync goes on from there.

    \b
    Example:
      sparkctl sync glm-tp2
    """
    from sparkctl.cli.transfers import run_on_nodes
    from sparkctl.weights import sync as syncing
    from sparkctl.weights.transfer import SyncOptions

    work = functools.partial(syncing.sync, options=SyncOptions(profile, source, include))
    try:
        document = run_on_nodes(cli.home, profile, work)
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
        names = ", ".join(item["name"] for item in document["items"])
        say(f"{lead}Every node of {document['profile']} has {names}.")

"""`collect`."""

import itertools
import os
import time
from pathlib import Path

import click

from sparkctl.cli.client import call
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit


@click.command()
@click.option(
    "--output", "-o", metavar="FILE", help="Where to save it. Default: a dated name in this folder."
)
@pass_options
def collect(cli: GlobalOptions, output: str | None) -> int:
    """Save the evidence after an incident, in one archive.

    It holds facts, memory, kernel and rank logs, the guard's samples and events, without secrets or serial
    numbers. A node that does not answer is named and left out.

    \b
    Example:
      sparkctl collect --output freeze.tar.gz
    """
    from sparkctl.evidence import archive

    place = Path(output or ".").expanduser()
    if os.path.lexists(place) and not place.is_dir():
        raise ConfigError(f"{place} exists already; name another place with --output")
    if (output or "").endswith("/") and not place.is_dir():
        raise ConfigError(f"there is no folder {place}; make it, or name a file with --output")
    evidence = call(cli, "collect")
    path = _unused_name(place) if place.is_dir() else place
    archive.write(path, evidence["files"])
    result = {"archive": str(path.resolve()), **evidence, "files": list(evidence["files"])}
    return print_result(cli, {"result": result, "exit": Exit.OK}, _show)


def _unused_name(folder: Path) -> Path:
    stem = time.strftime("sparkctl-%Y%m%d-%H%M%S")
    names = (folder / f"{stem}{f'-{number}' * (number > 1)}.tar.gz" for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def _show(document: Document) -> None:
    for node, reason in document["missing"].items():
        say(f"warning: nothing from {node}: {reason}", err=True)
    say(f"Saved {len(document['files'])} files in {document['archive']}")
    say("Keys and serial numbers are masked. An engine may have logged prompts, so look before you share it.")

"""`run`."""

from typing import BinaryIO

import click

from sparkctl.api.requests import MAX_ITEMS, too_many_items
from sparkctl.cli.batch import job_options, start_job
from sparkctl.cli.options import GlobalOptions, pass_options
from sparkctl.errors import ConfigError
from sparkctl.text import INVISIBLE, decode_text

MAX_FILE_BYTES = 16 * 2**20
# Linux refuses a single argument of 128 KiB.
MAX_LINE_LENGTH = 100_000


@click.command()
@click.argument("profile")
@click.argument("command", metavar="-- CMD...", nargs=-1, required=True)
@click.option(
    "--each",
    type=click.File("rb"),
    metavar="FILE",
    help="Run the command for each line of FILE; - is standard input.",
)
@click.option("--set", metavar="KEY=VALUE", multiple=True, help="Change a setting for this run alone.")
@job_options
@pass_options
def run(cli: GlobalOptions, /, each: BinaryIO | None, command: tuple[str, ...], **arguments: object) -> int:
    """Switch to a job profile, run a command on its nodes, and go back.

    With --each, the command runs once for each line of FILE, which it gets as ${item} and in the variable
    SPARKCTL_ITEM. With ${shard_file}, it runs once on each node, with a file of that node's share of the lines.

    \b
    Examples:
      sparkctl run ltx-batch --each prompts.txt -- python render.py --prompt '${item}'
      sparkctl run ltx-batch --each prompts.txt --until 07:00 --retries 1 -- ./render.sh
    """
    lines = read_lines(each.read(MAX_FILE_BYTES + 1), each.name) if each else None
    if each and lines and len(lines) > MAX_ITEMS and not any("${shard_file}" in word for word in command):
        raise ConfigError(f"{each.name}: {too_many_items(len(lines))}")
    return start_job(cli, "run", {**arguments, "command": command, "lines": lines})


def read_lines(data: bytes, name: str) -> list[str]:
    """Return each line that is not blank, exactly as it is."""
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{name}: larger than 16 MiB; split it")
    lines = decode_text(data, name).removesuffix("\x1a").split("\n")
    for number, line in enumerate(lines, 1):
        if "\0" in line or len(line.encode()) > MAX_LINE_LENGTH:
            raise ConfigError(
                f"{name}:{number}: has a NUL or over {MAX_LINE_LENGTH:,} bytes, so no program can take it"
            )
    if not (items := [line for line in lines if line.strip().strip(INVISIBLE).strip()]):
        raise ConfigError(f"{name}: has no lines to work on")
    return items

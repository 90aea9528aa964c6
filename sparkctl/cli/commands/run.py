"""`run`."""

import contextlib
import sys
from typing import BinaryIO

import click

from sparkctl.cli.operation import wait_for
from sparkctl.cli.options import GlobalOptions, launch_options, pass_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.status import show_workloads
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit
from sparkctl.text import decode_text

MAX_FILE_BYTES = 16 * 2**20
# Linux refuses a single argument of 128 KiB.
MAX_LINE_LENGTH = 100_000


@click.command()
@click.argument("profile")
@click.argument("command", metavar="-- CMD...", nargs=-1, required=True)
@click.option(
    "--each", type=click.File("rb"), metavar="FILE", help="Work through its lines; - is standard input."
)
@click.option("--set", metavar="KEY=VALUE", multiple=True, help="Change a setting for this run alone.")
@launch_options
@pass_options
def run(cli: GlobalOptions, /, each: BinaryIO | None, **arguments: object) -> int:
    """Switch to a job profile, run a command on its nodes, and go back.

    With --each, ${item} is one line of FILE and the command runs once for each; ${shard_file} is a file with
    a node's share of the lines, and the command runs once on each node.

    \b
    Example:
      sparkctl run ltx-batch --each prompts.txt -- python render.py --prompt '${item}'
    """
    lines = read_lines(each.read(MAX_FILE_BYTES + 1), each.name) if each else None
    last = wait_for(cli, "run", {**arguments, "lines": lines})
    if last is None:
        return Exit.DETACHED
    if not cli.json and (job := (last.get("result") or {}).get("job")) and "failures" in job:
        _show_job(job)
    return print_result(cli, last, _show_on_stderr)


def _show_on_stderr(document: Document) -> None:
    """Show the workloads on stderr, since stdout is the job's own."""
    with contextlib.redirect_stdout(sys.stderr):
        show_workloads(document)


def read_lines(data: bytes, name: str) -> list[str]:
    """Return each line that is not blank, exactly as it is."""
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{name}: larger than 16 MiB; split it")
    lines = decode_text(data, name).split("\n")
    for number, line in enumerate(lines, 1):
        if "\0" in line or len(line.encode()) > MAX_LINE_LENGTH:
            raise ConfigError(
                f"{name}:{number}: has a NUL or over {MAX_LINE_LENGTH:,} bytes, so no program can take it"
            )
    if not (items := [line for line in lines if line.strip()]):
        raise ConfigError(f"{name}: has no lines to work on")
    return items


def _show_job(job: Document) -> None:
    rate = f", {job['per_minute']:g} a minute" if job["per_minute"] else ""
    say(f"{job['done']} succeeded and {len(job['failures'])} did not{rate}", err=True)
    for failure in job["failures"]:
        where = f" on {failure['node']}" if failure["node"] else ""
        text = failure["item"].partition("\n")[0]
        say(f"  item {failure['number']}{where} {failure['reason']}{f': {text}' if text else ''}", err=True)

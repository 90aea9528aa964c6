"""Gives `run` and `jobs retry` their options, and shows a job's end."""

import contextlib
import functools
import os
import sys
import time

import click

from sparkctl.cli.operation import wait_for
from sparkctl.cli.options import Command, Duration, GlobalOptions, launch_options
from sparkctl.cli.output.result import print_result
from sparkctl.cli.output.status import show_workloads
from sparkctl.cli.output.terminal import one_line, say
from sparkctl.cli.times import parse_deadline
from sparkctl.documents import Document
from sparkctl.errors import Exit
from sparkctl.wording import counted, items_a_minute

FAILURES_SHOWN = 50
TEXT_SHOWN = 200


def _deadline(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_deadline(text, time.time())
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _some_time(_context: click.Context, _option: click.Parameter, seconds: float | None) -> float | None:
    if seconds == 0:
        raise click.BadParameter("must be more than 0s")
    return seconds


def _folder(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    return text and os.path.abspath(os.path.expanduser(text))


def job_options(command: Command) -> Command:
    span = functools.partial(click.option, type=Duration(), callback=_some_time)
    options = [
        click.option(
            "--until", metavar="TIME", callback=_deadline, help="Have the model back by then, such as 07:00."
        ),
        span("--for", "seconds", help="Have the model back after this long, such as 8h."),
        span("--item-timeout", help="Stop an item that runs for longer."),
        click.option(
            "--retries",
            type=click.IntRange(0, 100),
            metavar="N",
            help="Try a failed item again, on another node.",
        ),
        click.option(
            "--fetch", metavar="GLOB", help="Copy each finished item's new files that match GLOB to --to."
        ),
        click.option("--to", metavar="DIR", callback=_folder, help="The folder on this machine for --fetch."),
    ]
    command = launch_options(command)
    for option in reversed(options):
        command = option(command)
    return command


def start_job(cli: GlobalOptions, route: str, arguments: Document) -> int:
    if (last := wait_for(cli, route, arguments)) is None:
        return Exit.DETACHED
    result = last.get("result") or {}
    if "outcome" not in last:
        follow = f"`sparkctl wait {result['id']}` follows it, and `sparkctl jobs show {result['id']}` has its items"
        return print_result(cli, last, lambda _: say(f"Job {result['id']} is accepted. {follow}.", err=True))
    if not cli.json and (job := result.get("job")) and "failures" in job:
        _show_job(job)
    return print_result(cli, last, _show_on_stderr)


def _show_on_stderr(document: Document) -> None:
    """Show the workloads on stderr, since stdout is the job's own."""
    with contextlib.redirect_stdout(sys.stderr):
        show_workloads(document)


def first_line(text: str) -> str:
    line = one_line(text.partition("\n")[0])
    return line if len(line) <= TEXT_SHOWN and "\n" not in text else f"{line[:TEXT_SHOWN]}..."


def _show_job(job: Document) -> None:
    rate, others = (
        f", at {items_a_minute(job['per_minute'])}" if job["per_minute"] else "",
        job["failed"] + job["waiting"],
    )
    fetched = f"; {counted(job['files'], 'file')} in {job['to']}" if job["to"] else ""
    say(f"{counted(job['done'], 'item')} succeeded and {others} did not{rate}{fetched}", err=True)
    for failure in job["failures"][:FAILURES_SHOWN]:
        where = f" on {failure['node']}" if failure["node"] else ""
        text = first_line(failure["item"])
        say(f"  item {failure['number']}{where} {failure['reason']}{f': {text}' if text else ''}", err=True)
    if others > FAILURES_SHOWN:
        say(f"  and {others - FAILURES_SHOWN} more, which `sparkctl jobs show {job['id']}` lists", err=True)
    if others:
        say(f"next: `sparkctl jobs retry {job['id']}` runs what did not succeed", err=True)

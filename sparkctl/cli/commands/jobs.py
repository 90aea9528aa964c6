"""`jobs`, `jobs show` and `jobs retry`."""

import shlex
import time

import click

from sparkctl.cli.batch import first_line, job_options, start_job
from sparkctl.cli.client import call, call_and_show
from sparkctl.cli.options import NUMBER, GlobalOptions, flag, pass_options
from sparkctl.cli.output.result import print_result, print_text_or_json
from sparkctl.cli.output.terminal import one_line, print_table, say
from sparkctl.documents import Document
from sparkctl.errors import Exit
from sparkctl.units import show_moment, show_time


@click.group(invoke_without_command=True)
@click.option(
    "-n", "limit", type=NUMBER, default=20, metavar="COUNT", help="Show the newest COUNT. Default: 20."
)
@pass_options
def jobs(cli: GlobalOptions, limit: int) -> int | None:
    """List the jobs that run, wait or have run, newest first.

    \b
    Examples:
      sparkctl jobs
      sparkctl jobs show 18
      sparkctl jobs retry 18
    """
    if click.get_current_context().invoked_subcommand:
        return None
    return call_and_show(cli, "jobs", {"limit": limit}, _show_list)


def _show_list(document: Document) -> None:
    rows = [
        [
            str(job["id"]),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(job["began"])),
            job["profile"] + (f" (retry of {job['retry_of']})" if job["retry_of"] else ""),
            job["state"],
            *(str(job[count]) for count in ("done", "failed", "left")),
        ]
        for job in document["jobs"]
    ]
    if rows:
        print_table([["ID", "BEGAN", "PROFILE", "STATE", "DONE", "FAILED", "LEFT"], *rows])
    else:
        say("No job has run yet.")


@jobs.command()
@click.argument("number", metavar="ID", type=NUMBER)
@flag("--failed", help="Show only the items that failed.")
@pass_options
def show(cli: GlobalOptions, number: int, failed: bool) -> int:
    """Show each item of a job, with its node, its time and its result.

    \b
    Example:
      sparkctl jobs show 18 --failed
    """
    job = call(cli, "job", {"id": number})
    items = page = list(job["items"])
    while page:
        items += (page := call(cli, "job", {"id": number, "after": items[-1]["number"]})["items"])
    job["items"] = [item for item in items if not failed or item["state"] == "failed"]
    return print_result(cli, {"result": job, "exit": Exit.OK}, _show_job)


def _show_job(job: Document) -> None:
    counts = f"{job['done']} done, {job['failed']} failed, {job['left']} left"
    say(f"Job {job['id']} ({job['profile']}), {job['state']}: {counts}")
    facts = {
        "command": shlex.join(job["command"]),
        "files": job["to"],
        "error": job["error"] and job["error"].replace("\n", "; "),
        "retried": job["retried_by"] and f"by job {job['retried_by']}",
    }
    for name, text in facts.items():
        if text:
            say(f"  {name}: {one_line(text)}")
    if job["items"]:
        say()
        print_table([["ITEM", "NODE", "BEGAN", "TIME", "RESULT", "TEXT"], *map(_row, job["items"])])


def _row(item: Document) -> list[str]:
    files = item["files"]
    notes = [
        item["attempts"] > 1 and f"try {item['attempts']}",
        files and files[0] + (f" and {len(files) - 1} more" if files[1:] else ""),
    ]
    return [
        str(item["number"]),
        item["node"] or "-",
        show_moment(item["began"], time.time()) if item["began"] else "-",
        "-" if item["seconds"] is None else show_time(item["seconds"]),
        ", ".join(filter(None, [item["result"], *notes])),
        first_line(item["item"]),
    ]


@jobs.command()
@click.argument("number", metavar="ID", type=NUMBER)
@job_options
@pass_options
def retry(cli: GlobalOptions, /, number: int, **arguments: object) -> int:
    """Run the items of a job that failed or never started, as a new job.

    It uses the same command and options, except the deadline, and reads the profile's file again.

    \b
    Example:
      sparkctl jobs retry 18 --until 07:00
    """
    job = call(cli, "job", {"id": number, "limit": 0})
    last = call(cli, "job", {"id": job["retried_by"], "limit": 0}) if job["retried_by"] else job
    if last["state"] == "done":
        print_text_or_json(cli, f"Every item of job {number} is done.", {"changed": False})
        return Exit.OK
    return start_job(cli, "retry", {**arguments, "id": number})

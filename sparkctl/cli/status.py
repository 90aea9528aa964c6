"""`status`."""

import time

import click

from sparkctl.cli.client import ask, conclude
from sparkctl.cli.common import (
    Document,
    Settings,
    clean,
    common_options,
    paint,
    print_table,
    say,
    say_wrapped,
)
from sparkctl.units import show_size, show_time


@click.command()
@common_options
@click.pass_obj
def status(cli: Settings) -> int:
    """Show what runs now. Exits 0 only if it is ready, or stopped as asked.

    \b
    Example:
      sparkctl status --json
    """
    return conclude(cli, ask(cli, "status", {}), show_status)


def show_workloads(document: Document) -> None:
    if document["profile"] is None:
        say("No profile is up; `sparkctl profiles` lists them.")
    else:
        details = [f"release {document['release']}", "known-good" if document["known_good"] else None]
        details.append("marked bad" if document["marked_bad"] else None)
        details.append("supervision paused" if document["paused"] else None)
        details.append(_operation(document["operation"]))
        details.append("nothing was changed" if document.get("changed") is False else None)
        click.echo(
            f"{clean(document['profile'])} is {paint(document['state'])} ({', '.join(filter(None, details))})"
        )
    rows = [
        [
            workload["name"] + (" (base)" if workload["base"] else ""),
            workload["state"],
            " ".join(workload["endpoints"]),
            f"{workload['kv_tokens']:,} KV tokens" if workload["kv_tokens"] else "",
        ]
        for workload in document["workloads"]
    ]
    print_table(rows, "  ")
    for workload in document["workloads"]:
        for reason in workload["reasons"]:
            say_wrapped(f"! {workload['name']}: {reason}")
        if workload["from_kept_copy"]:
            say_wrapped(
                f"! {workload['name']}: runs a kept copy, because its binary has changed since this release"
            )
    for note in document["notes"]:
        say_wrapped(f"! {note}")
    if document["lease"]:
        say(_lease(document["lease"]))


def _operation(kind: str | None) -> str | None:
    return "going back after a lease" if kind == "return" else kind and f"`{kind}` is running"


def _lease(lease: Document) -> str:
    ends = [f"at {_clock(lease['ends'])}"] if lease["ends"] else []
    if not ends and lease["seconds"] is not None:
        ends.append(f"{show_time(lease['seconds'])} after it is ready")
    if lease["until_idle"] is not None:
        ends.append(
            f"after {show_time(lease['until_idle'])} unused ({show_time(int(lease['idle_for']))} so far)"
        )
    going = f"Goes back to {lease['back_to']}" if lease["back_to"] else "Goes down"
    return f"{going} {' or '.join(ends)}."


def _clock(moment: float) -> str:
    soon = abs(moment - time.time()) < 20 * 3600
    return time.strftime("%H:%M:%S" if soon else "%Y-%m-%d %H:%M", time.localtime(moment))


def show_status(document: Document) -> None:
    show_workloads(document)
    if job := document["job"]:
        say(
            f"job: {job['done']} done, {job['failed']} failed, {job['running']} running, {job['waiting']} waiting"
        )
    if document["state"] == "failed":
        say("next: `sparkctl logs` shows why, and `sparkctl up` starts it again")
    rows = [["NODE", "STATE", "AVAILABLE", "RANKS"]]
    for node in document["nodes"]:
        ranks = [
            f"{workload['name']} rank {rank['rank']} {rank['state']}"
            for workload in document["workloads"]
            for rank in workload["ranks"]
            if rank["node"] == node["name"] and rank["state"] != "stopped"
        ]
        memory = "" if node["memory_available"] is None else show_size(node["memory_available"])
        rows.append([node["name"], node["state"], memory, ", ".join(ranks)])
    say()
    print_table(rows)
    for node in document["nodes"]:
        if node["reason"]:
            say_wrapped(f"! {node['name']}: {node['reason']}")
        if action := node["guard_action"]:
            say_wrapped(f"! {node['name']}: at {_clock(action['time'])}, {action['message']}")
    if document.get("survival"):
        say_wrapped(f"note: {document['survival']}")

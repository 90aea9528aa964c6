"""`status`."""

import click

from sparkctl.cli.client import ask, conclude
from sparkctl.cli.common import Document, Settings, clean, common_options, paint, print_table, say
from sparkctl.units import show_size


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
        details.append(document["operation"] and f"`{document['operation']}` is running")
        details.append("nothing was changed" if document.get("changed") is False else None)
        click.echo(
            f"{clean(document['profile'])} is {paint(document['state'])} ({', '.join(filter(None, details))})"
        )
    rows = [
        [
            workload["name"],
            workload["state"],
            " ".join(workload["endpoints"]),
            f"{workload['kv_tokens']:,} KV tokens" if workload["kv_tokens"] else "",
        ]
        for workload in document["workloads"]
    ]
    print_table(rows, "  ")
    for workload in document["workloads"]:
        for reason in workload["reasons"]:
            say(f"! {workload['name']}: {reason}")
    for note in document["notes"]:
        say(f"! {note}")


def show_status(document: Document) -> None:
    show_workloads(document)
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
            say(f"! {node['name']}: {node['reason']}")

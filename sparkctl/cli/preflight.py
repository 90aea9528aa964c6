"""`preflight`."""

import click

from sparkctl.cli.client import ask, conclude
from sparkctl.cli.common import Document, Settings, clean, common_options, paint, print_table, say

WORST_FIRST = ("fail", "warn", "unknown", "ok")


@click.command()
@click.argument("profile", required=False)
@common_options
@click.pass_obj
def preflight(cli: Settings, profile: str | None) -> int:
    """Run every check on every node, and change nothing.

    Without PROFILE, for the active one, else for the hosts alone. Exits 3 if a check fails.

    \b
    Example:
      sparkctl preflight qwen-tp2
    """
    return conclude(cli, ask(cli, "preflight", {"profile": profile}), show_preflight)


def show_preflight(document: Document) -> None:
    findings = document["findings"]
    nodes = list(dict.fromkeys(finding["node"] for finding in findings))
    rows = [["", *nodes]]
    for check in dict.fromkeys(finding["check"] for finding in findings):
        levels = (
            [f["level"] for f in findings if (f["check"], f["node"]) == (check, node)] for node in nodes
        )
        rows.append([check, *(min(found, key=WORST_FIRST.index, default="-") for found in levels)])
    print_table(rows)
    say()
    show_problems(findings)
    failed = sum(finding["level"] == "fail" for finding in findings)
    say(f"{document['profile'] or 'The hosts'}: {f'{failed} failed' if failed else 'nothing failed'}.")


def show_problems(findings: list[Document]) -> None:
    """The same finding on several nodes is said once."""
    problems: dict[tuple[str, str, str, str | None], list[str]] = {}
    for finding in sorted(findings, key=lambda finding: WORST_FIRST.index(finding["level"])):
        if finding["level"] != "ok":
            key = (finding["level"], finding["check"], finding["message"], finding["remedy"])
            problems.setdefault(key, []).append(finding["node"])
    for (level, check, message, remedy), nodes in problems.items():
        click.echo(f"{paint(level)}: {clean(f'''{check} on {', '.join(nodes)}: {message}''')}")
        if remedy:
            say(f"  next: {remedy}")

"""`preflight`."""

from collections import Counter
from pathlib import Path

import click

from sparkctl.cli.client import ask, conclude
from sparkctl.cli.common import Settings, clean, common_options, paint, print_table, say
from sparkctl.documents import Document
from sparkctl.errors import ConfigError, Exit

WORST_FIRST = ("fail", "warn", "unknown", "ok")


@click.command()
@click.argument("profile", required=False)
@click.option("--only", metavar="CHECK", multiple=True, help="Report only this check.")
@click.option("--strict", is_flag=True, help="Count `warn` and `unknown` as failures.")
@click.option("--bandwidth", is_flag=True, help="Also measure each rail, on idle nodes.")
@click.option(
    "--from", "saved", metavar="FILE", help="Judge the facts that `collect` saved, and ask no node."
)
@click.option("--verbose", "-v", is_flag=True, help="Also say what each passing check saw.")
@common_options
@click.pass_obj
def preflight(
    cli: Settings,
    profile: str | None,
    only: tuple[str, ...],
    strict: bool,
    bandwidth: bool,
    saved: str | None,
    verbose: bool,
) -> int:
    """Run every check on every node, and change nothing.

    Without PROFILE, for the active one, else for the hosts alone. Exits 3 if a check fails.

    \b
    Example:
      sparkctl preflight qwen-tp2
    """
    if saved and (profile or bandwidth):
        raise click.UsageError("--from judges what was saved, so it takes no PROFILE and no --bandwidth")
    if "bandwidth" in only and not bandwidth:
        raise click.UsageError("--only bandwidth needs --bandwidth, which measures it")
    body = {"profile": profile, "only": only, "strict": strict, "bandwidth": bandwidth}
    last = _replay(Path(saved), only, strict) if saved else ask(cli, "preflight", body, _show_speed)
    return conclude(cli, last, lambda document: show_preflight(document, verbose))


def _replay(path: Path, only: tuple[str, ...], strict: bool) -> Document:
    from sparkctl.checks.preflight import verdict
    from sparkctl.evidence.archive import read_facts
    from sparkctl.evidence.facts import load_survey

    survey = load_survey(read_facts(path), str(path))
    try:
        result = verdict(survey, only, strict=strict)
    except (ValueError, LookupError) as error:  # well-formed, but edited into what no node would say
        raise ConfigError(f"{path}: its facts contradict each other: {error!r}") from error
    return {"result": result, "exit": Exit.OK if result["ok"] else Exit.REFUSED}


def _show_speed(speed: Document) -> None:
    figure = "not measured" if speed["gigabits"] is None else f"{speed['gigabits']:.1f} Gb/s"
    say(f"{speed['node']} to {speed['peer']} over {speed['hca']}: {figure}", err=True)


def show_preflight(document: Document, verbose: bool) -> None:
    findings = document["findings"]
    nodes = list(dict.fromkeys(finding["node"] for finding in findings))
    # Each block fits 80 columns, however many nodes there are.
    step = max(1, (80 - len("driver-match")) // (2 + max([len("unknown"), *map(len, nodes)])))
    for start in range(0, len(nodes), step):
        print_table(_table(findings, nodes[start : start + step]))
        say()
    show_problems(findings, passes_too=verbose)
    levels = Counter(finding["level"] for finding in findings)
    counts = [f"{levels['fail']} failed" if levels["fail"] else "nothing failed"]
    counts += [
        f"{levels[level]} {word}"
        for level, word in (("warn", "warned"), ("unknown", "unknown"))
        if levels[level]
    ]
    say(f"{document['profile'] or 'The hosts'}: {', '.join(counts)}.")


def _table(findings: list[Document], nodes: list[str]) -> list[list[str]]:
    rows = [["", *nodes]]
    for check in dict.fromkeys(finding["check"] for finding in findings):
        levels = (
            [f["level"] for f in findings if (f["check"], f["node"]) == (check, node)] for node in nodes
        )
        rows.append([check, *(min(found, key=WORST_FIRST.index, default="-") for found in levels)])
    return rows


def show_problems(findings: list[Document], *, passes_too: bool = False) -> None:
    """The same finding on several nodes is said once. Remedies are not wrapped, so that they can be pasted."""
    problems: dict[tuple[str, str, str, str | None], list[str]] = {}
    for finding in sorted(findings, key=lambda finding: WORST_FIRST.index(finding["level"])):
        if passes_too or finding["level"] != "ok":
            key = (finding["level"], finding["check"], finding["message"], finding["remedy"])
            problems.setdefault(key, []).append(finding["node"])
    for (level, check, message, remedy), nodes in problems.items():
        click.echo(f"{paint(level)}: " + clean(f"{check} on {', '.join(nodes)}: {message}"))
        if remedy:
            say(f"  next: {remedy}")

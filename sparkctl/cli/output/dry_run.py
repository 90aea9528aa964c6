"""How `up --dry-run` is shown."""

import shlex

from sparkctl.cli.output.findings import show_problems
from sparkctl.cli.output.terminal import print_table, say
from sparkctl.documents import Document


def show_dry_run(document: Document) -> None:
    release = f" (release {document['release']})" if document["release"] else ""
    say(f"{document['profile']}{release}: a dry run, which changes nothing")
    rows = [["stop", item["name"], f"because {item['reason']}"] for item in document["stop"]]
    rows += [[action, name, ""] for action in ("keep", "start") for name in document[action]]
    print_table(rows, "  ")
    for rank in [one for one in document["ranks"] if one["action"] == "start"] or document["ranks"]:
        say(f"\n{rank['workload']} rank {rank['rank']} on {rank['node']}")
        _section("argv", [shlex.join(rank["argv"])])
        _section("cwd", [rank["cwd"]] if rank["cwd"] else [])
        _section("docker", [shlex.join(rank["docker"])] if rank["docker"] else [])
        _section("env", [f"{name}={shlex.quote(value)}" for name, value in rank["env"].items()])
        _section("why", [f"{what}: {why}" for what, why in _by_reason(rank["derived"])])
    say()
    show_problems(document["findings"])
    for note in document["notes"]:
        say(f"warn: {note}")
    if not document["ok"]:
        say("It would be refused.")


def _section(title: str, lines: list[str]) -> None:
    for position, line in enumerate(lines):
        say(f"  {'' if position else title:<8}{line}")


def _by_reason(derived: dict[str, str]) -> list[tuple[str, str]]:
    reasons = dict.fromkeys(derived.values())
    return [(", ".join(what for what, why in derived.items() if why == reason), reason) for reason in reasons]

"""`releases`."""

import time

import click

from sparkctl.api.releases import MAX_NOTE_LENGTH
from sparkctl.cli.client import call, call_and_show
from sparkctl.cli.options import GlobalOptions, common_options, flag, pass_options
from sparkctl.cli.output.release import show_release, start_figures
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.cli.output.speeds import show_speeds
from sparkctl.cli.output.terminal import print_table, say
from sparkctl.documents import Document
from sparkctl.errors import Refused
from sparkctl.wording import counted

ID = click.IntRange(1, 2**62)
DEFAULT_LIMIT = 20
all_option = flag("--all", "everything", help=f"List all of them, and not the newest {DEFAULT_LIMIT}.")


@click.group(invoke_without_command=True)
@all_option
@common_options
@click.pass_context
def releases(context: click.Context, everything: bool) -> int | None:
    """List, compare or mark what has been launched.

    A release is a profile exactly as it was launched. `back` and `rollback` return to one.

    \b
    Example:
      sparkctl releases
    """
    return context.invoke(list_, everything=everything) if context.invoked_subcommand is None else None


@releases.command("list")
@all_option
@pass_options
def list_(cli: GlobalOptions, everything: bool) -> int:
    """List the releases, newest first. A * marks the current ones.

    \b
    Example:
      sparkctl releases list --all --json
    """
    return call_and_show(cli, "releases", {"limit": None if everything else DEFAULT_LIMIT}, _show_list)


@releases.command()
@click.argument("release", metavar="ID", type=ID)
@pass_options
def show(cli: GlobalOptions, release: int) -> int:
    """Show a release's settings, builds, hosts, checks and benches.

    \b
    Example:
      sparkctl releases show 3
    """
    return call_and_show(cli, "release", {"release": release}, show_release)


@releases.command()
@click.argument("first", metavar="A", type=ID)
@click.argument("second", metavar="[B]", type=ID, required=False)
@pass_options
def diff(cli: GlobalOptions, first: int, second: int | None) -> int:
    """Show what changed from A to B, and which of it a rollback can put back.

    Without B, it compares A with the current release, on the hosts as they are now.

    \b
    Example:
      sparkctl releases diff 3 4
    """
    return call_and_show(cli, "diff", {"first": first, "second": second}, _show_diff)


@releases.command()
@click.argument("release", metavar="ID", type=ID)
@click.argument("verdict", type=click.Choice(["good", "bad"], case_sensitive=False))
@pass_options
def mark(cli: GlobalOptions, release: int, verdict: str) -> int:
    """Make a release known-good, or keep rollbacks away from it.

    \b
    Example:
      sparkctl releases mark 3 good
    """

    def show(marked: Document) -> None:
        say(f"Release {release} of {marked['profile']} is marked {verdict}.")

    return call_and_show(cli, "mark", {"release": release, "verdict": verdict}, show)


@releases.command()
@click.argument("release", metavar="ID", type=ID)
@click.argument("text", required=False)
@flag("--clear", help="Remove its notes.")
@pass_options
def note(cli: GlobalOptions, release: int, text: str | None, clear: bool) -> int:
    """Add a note to a release. The scoreboard shows it, and the release is never forgotten.

    \b
    Example:
      sparkctl releases note 12 "ignores json_schema"
    """
    if clear == bool(text and text.strip()):
        raise click.UsageError("give either a TEXT or --clear")
    if len(text or "") > MAX_NOTE_LENGTH:
        raise click.UsageError(f"a note has at most {MAX_NOTE_LENGTH:,} characters")

    def show(noted: Document) -> None:
        say(f"Release {release} has {counted(len(noted['notes']), 'note')} now.")

    return call_and_show(cli, "note", {"release": release, "text": None if clear else text}, show)


@releases.command()
@click.argument("release", metavar="ID", type=ID)
@flag("--dry-run", help="Show the edit, and do not make it.")
@pass_options
def keep(cli: GlobalOptions, release: int, dry_run: bool) -> None:
    """Put what a trial had set into its profile's file. Comments stay, and the old file is kept beside it.

    \b
    Example:
      sparkctl releases keep 6
    """
    from sparkctl.config.keeping import make_edit, plan_edit

    entry = call(cli, "release", {"release": release})
    if not entry["set"]:
        raise Refused(f"release {release} was launched with no --set or --vary, so there is nothing to keep")
    edit = plan_edit(cli.home, entry["profile"], entry["set"])
    backup = make_edit(edit) if edit.diff and not dry_run else None
    if not edit.diff:
        text = f"{edit.file} has these settings already."
    elif dry_run:
        text = f"{edit.diff}\nNothing was changed."
    else:
        kept = f", and the old file is {backup.name}" if backup else ""
        text = f"{edit.diff}\n{edit.file} is saved{kept}. `sparkctl up {entry['profile']}` launches it."
    changed = bool(edit.diff) and not dry_run
    document = {
        "file": str(edit.file),
        "diff": edit.diff,
        "changed": changed,
        "backup": backup and str(backup),
    }
    print_text_or_json(cli, text, document)


def _profile_and_layer(entry: Document) -> str:
    """Name a release's profile, with its layer if it is not the active one, as in `ltx-batch (job)`."""
    kind = (entry["layer"] or entry["role"]).partition(":")[0]
    return str(entry["profile"]) if kind == "profile" else f"{entry['profile']} ({kind})"


def _show_list(document: Document) -> None:
    rows = [
        [
            f"{entry['id']}{' *' if entry['layer'] else ''}",
            _profile_and_layer(entry),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["created"])),
            "known-good" if entry["known_good"] else entry["mark"] or ("trial" if entry["trial"] else ""),
            "; ".join(f"{name}: {start_figures(figures)}" for name, figures in entry["measured"].items()),
            "; ".join(filter(None, [" ".join(entry["set"]), *entry["notes"]])),
        ]
        for entry in document["releases"]
    ]
    if rows:
        last = "SET AND NOTES" if any(row[-1] for row in rows) else ""
        print_table([["ID", "PROFILE", "CREATED", "MARK", "LAST START", last], *rows])
    else:
        say("Nothing has been launched yet.")
    if older := document["total"] - len(rows):
        say(f"{older} more; `sparkctl releases --all` lists them.")


def _show_diff(document: Document) -> None:
    changes = document["changes"]
    say(f"From release {document['from']} to {document['to']}{'' if changes else ', nothing changed'}.")
    for restorable in (True, False):
        if some := [change for change in changes if change["restorable"] == restorable]:
            say("A rollback puts these back:" if restorable else "A rollback will not fix these:")
        for change in some:
            say(f"  {change['what']} changed: {change['before'] or 'none'} -> {change['after'] or 'none'}")
    for start in document["measured"]:
        say(
            f"{start['workload']} started in {start_figures(start['before'])} -> {start_figures(start['after'])}"
        )
    for test in document["tests"]:
        levels = f"{test['before']['level']} -> {test['after']['level']}"
        say(f"{test['workload']}'s check {test['check']}: {levels}: {test['after']['message']}")
    for bench in document["benches"]:
        say()
        show_speeds(bench)

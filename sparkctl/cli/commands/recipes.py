"""`import`, which needs neither the daemon nor a node."""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sparkctl.cli.options import GlobalOptions, flag, pass_options
from sparkctl.cli.output.terminal import print_json, say, say_wrapped

if TYPE_CHECKING:
    from sparkctl.recipes.importer import Outcome


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@flag("--force", help="Replace a profile of the same name, and keep it as NAME.yaml.bak.")
@pass_options
def import_(cli: GlobalOptions, files: tuple[Path, ...], force: bool) -> int:
    """Turn sparkrun and eugr recipes, or folders of them, into profiles. Nothing in them is run.

    \b
    Example:
      sparkctl import recipes/qwen3.6-27b-fp8.yaml
    """
    from sparkctl.recipes.importer import exit_of, import_recipes

    outcomes = []
    for outcome in import_recipes(cli.home, files, force=force):
        outcomes.append(outcome)
        if outcome.error:
            say(f"{'skipped' if outcome.state == 'skipped' else 'error'}: {outcome.error}", err=True)
        elif not cli.json:
            _show(outcome)
    code = exit_of(outcomes)
    names = [outcome.profile for outcome in outcomes if outcome.profile]
    if cli.json:
        print_json({"ok": not code, "recipes": [dataclasses.asdict(outcome) for outcome in outcomes]})
    elif names:
        name = shlex.quote(names[0]) if len(names) == 1 else "PROFILE"
        count = f"{len(names)} of {len(outcomes)} files are profiles now. " * (len(outcomes) > 1)
        say(f"\n{count}Next: `sparkctl sync {name}`, then `sparkctl up {name}`")
    return code


def _show(outcome: "Outcome") -> None:
    say(f"{outcome.state} {outcome.profile}: {outcome.file}")
    for label, remarks in (("warning", outcome.warnings), ("note", outcome.notes)):
        for remark in remarks:
            say_wrapped(f"  {label}: {remark}")

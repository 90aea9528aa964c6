"""`play`."""

import dataclasses
import subprocess
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from sparkctl.cli.client import call
from sparkctl.cli.options import GlobalOptions, flag, pass_options
from sparkctl.cli.output.prompts import answer_to, attended, command_line
from sparkctl.cli.output.result import print_text_or_json
from sparkctl.cli.output.terminal import print_json, print_table, say
from sparkctl.errors import ConfigError, Exit, Refused
from sparkctl.units import show_time

if TYPE_CHECKING:
    from sparkctl.playbooks.player import Player


@click.command()
@click.argument("playbook", required=False)
@click.option("--var", "variables", metavar="NAME=VALUE", multiple=True, help="Set one of its variables.")
@flag("--dry-run", help="Check and show the steps, and take none.")
@flag("--yes", "-y", help="Answer yes to every question.")
@click.option(
    "--from-step", "first", metavar="N", type=click.IntRange(min=1), default=1, help="Start at this step."
)
@pass_options
def play(
    cli: GlobalOptions, playbook: str | None, variables: tuple[str, ...], dry_run: bool, yes: bool, first: int
) -> int:
    """Run a playbook, by its name or its file. Without one, list them.

    \b
    Example:
      sparkctl play after-reboot
      sparkctl play stuck-clock --var node=spark-b --dry-run
    """
    if playbook is None:
        return _list(cli)
    player = _prepare(cli, playbook, _given(variables), yes)
    if first > len(player.rows):
        raise ConfigError(f"--from-step: {playbook} has only {len(player.rows)} steps")
    if dry_run:
        return _show_plan(cli, player)
    if not yes and not attended() and any(one.step.confirm for one in player.resolver.steps[first - 1 :]):
        raise Refused(f"{playbook} asks questions, so run it on a terminal, or with --yes")
    try:
        code = Exit.OK if player.play(first) else Exit.FAILED
    except (KeyboardInterrupt, click.Abort):
        code = Exit.DETACHED
    _show_results(cli, player, code, playbook)
    return code


def _given(variables: Sequence[str]) -> dict[str, str]:
    for variable in (variable for variable in variables if "=" not in variable):
        raise ConfigError(f'--var takes NAME=VALUE, not "{variable}"')
    return dict(variable.partition("=")[::2] for variable in variables)


def _list(cli: GlobalOptions) -> int:
    from sparkctl.config.folders import named_files
    from sparkctl.playbooks.playbook import load_playbook

    rows = []
    for name, file in named_files(cli.home, "playbooks").items():
        try:
            description = " ".join(load_playbook(cli.home, name).settings.description.split())
        except ConfigError as error:
            description = f"cannot be read: {str(error).splitlines()[0]}"
        rows.append({"name": name, "description": description, "file": str(file)})
    if cli.json:
        print_json({"playbooks": rows})
    else:
        print_table([[row["name"], row["description"]] for row in rows])
    return Exit.OK


def _prepare(cli: GlobalOptions, name: str, given: dict[str, str], yes: bool) -> "Player":
    from sparkctl.config.cluster import LOCAL
    from sparkctl.config.files import load_cluster
    from sparkctl.playbooks.io import PlaybookIO
    from sparkctl.playbooks.playbook import load_playbook
    from sparkctl.playbooks.player import Player
    from sparkctl.playbooks.resolver import StepResolver

    loaded, cluster = load_playbook(cli.home, name), load_cluster(cli.home)
    io = PlaybookIO(
        ask=lambda route, fields: call(cli, route, fields),
        run=lambda words, timeout: _run(cli, words, timeout),
        confirm=lambda text: _confirm(text, yes),
        say=lambda text: say(text, err=cli.json),
        local_nodes=frozenset(node.name for node in cluster.nodes if node.destination == LOCAL),
        was_spoiled=lambda since: _was_spoiled(cli, since),
    )
    plugged = [node.name for node in cluster.nodes if node.power]
    resolver = StepResolver(loaded, cluster.names, given, io.ask("status", {}), plugged)
    resolver.check(_parse)
    return Player(resolver, io)


def _parse(words: Sequence[str]) -> None:
    """Raise ValueError if `sparkctl` would not accept these words. Nothing is run."""
    if not words or words[0].startswith("-") or words[0] == "play":
        raise ValueError("expected one of sparkctl's commands, other than `play`")
    root = click.get_current_context().find_root()
    context, rest = click.Context(root.command, obj=GlobalOptions()), list(words)
    try:
        while isinstance(group := context.command, click.Group) and rest and not rest[0].startswith("-"):
            name, command, rest = group.resolve_command(context, rest)
            assert command is not None
            context = click.Context(command, context, name)
        context.command.make_context(context.info_name, rest, context.parent, help_option_names=[])
    except click.ClickException as error:
        raise ValueError(error.format_message()) from None


def _run(cli: GlobalOptions, words: Sequence[str], timeout: float | None) -> int | None:
    argv = cli.home.command(*words)
    sys.stdout.flush()
    try:
        return subprocess.run(argv, stdout=sys.stderr if cli.json else None, timeout=timeout).returncode
    except subprocess.TimeoutExpired:
        return None


def _was_spoiled(cli: GlobalOptions, since: float) -> bool:
    benches = (one for one in call(cli, "operations")["operations"] if one["kind"] == "bench")
    number = next((one["id"] for one in benches if one["began"] >= since), None)
    result = call(cli, "operation", {"id": number})["result"] if number else None
    contexts = [result, *result["other_contexts"]] if result else []
    return any(one["spoiled"] for one in contexts) and not any(one["too_slow"] for one in contexts)


def _confirm(text: str, yes: bool) -> bool:
    say(text.strip(), err=True)
    if yes or not attended():
        return yes
    while (answer := answer_to("Go on (yes/no)? ").lower()) not in ("y", "yes", "n", "no"):
        pass
    return answer.startswith("y")


def _show_plan(cli: GlobalOptions, player: "Player") -> int:
    steps, lines = [], []
    for located, row in zip(player.resolver.steps, player.rows, strict=True):
        optional = located.step.optional
        then = (
            []
            if optional
            else [player.row(None, one).does for one in player.resolver.after_failure_of(located)]
        )
        steps.append(
            {"step": row.step, "name": row.name, "does": row.does, "optional": optional, "on_failure": then}
        )
        lines.append(f"{row.step:>2}. {row.name}" + f"\n    {row.does}" * (row.does != row.name))
        lines.append("    if it fails: " + ("go on" if optional else "; ".join([*then, "stop"])))
    print_text_or_json(cli, "\n".join(lines), {"playbook": player.resolver.loaded.name, "steps": steps})
    return Exit.OK


def _show_results(cli: GlobalOptions, player: "Player", code: Exit, playbook: str) -> None:
    if cli.json:
        rows = list(map(dataclasses.asdict, player.rows))
        print_json({"playbook": player.resolver.loaded.name, "ok": code is Exit.OK, "steps": rows})
        return
    say()
    table = [["STEP", "RESULT", "TIME", "WHAT"]]
    for row in player.rows:
        time = "" if row.seconds is None else show_time(row.seconds)
        what = ": ".join(filter(None, [row.name, row.message]))
        table.append([str(row.step or "then"), row.result, time, what])
    print_table(table)
    if step := player.next_step:
        words = ["play", playbook]
        for name, value in player.resolver.resume_variables.items():
            words += ["--var", f"{name}={value}"]
        say(f"To take it up again: {command_line(cli, *words, '--from-step', str(step))}")

"""Every command's help, and what it costs to ask for it."""

import inspect
import json
import re
import shlex
import subprocess
import sys

import click
import pytest

import sparkctl
from scripts.reference import contexts
from sparkctl.cli.commands import COMMANDS, SECTIONS
from sparkctl.cli.main import cli
from tests.support.owner import SPARKCTL

EVERY_COMMAND = {"sparkctl": cli} | {context.command_path: context.command for context in contexts()}


def parsed(line):
    """The path of the command that a line would run, after click has taken its options and arguments."""
    words = shlex.split(re.split(r" (?:[|<>]|&&|#) ", line)[0].removesuffix(" &"))
    context = cli.make_context("sparkctl", words[1:])
    while isinstance(context.command, click.Group) and (rest := [*context._protected_args, *context.args]):
        name, command, rest = context.command.resolve_command(context, rest)
        context = command.make_context(name, rest, context)
    return context.command_path


def test_every_command_in_the_help_exists():
    assert [name for name in COMMANDS if f"sparkctl {name}" not in EVERY_COMMAND] == []


@pytest.mark.parametrize("path", EVERY_COMMAND)
def test_the_help_has_examples_that_parse(path, monkeypatch):
    # The files in an example are the reader's.
    for kind in (click.File, click.Path):
        monkeypatch.setattr(kind, "convert", lambda _, value, *__: value)
    command = EVERY_COMMAND[path]
    examples = re.split("Examples?:", inspect.cleandoc(command.help))[1:]
    lines = re.findall(r"(?m)^ +(?:.*\| )?(sparkctl .*)", "".join(examples).replace("\\\n", ""))

    assert any(reached.startswith(path) for reached in [parsed(line) for line in lines])
    assert [
        option.name for option in command.params if isinstance(option, click.Option) and not option.help
    ] == []


def test_the_first_help_imports_no_command_and_no_library_but_click():
    program = "import atexit, sys, click; before = set(sys.modules); import sparkctl.cli.main as it; "
    program += "atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr)); it.main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "--help"], capture_output=True, text=True, check=True
    )

    imported = set(done.stderr.split())
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names <= {"sparkctl", "click"}
    assert not any(name.startswith("sparkctl.cli.commands.") for name in imported)
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)


def test_the_daily_commands_are_on_the_first_screen():
    shown = cli.get_help(click.Context(cli, info_name="sparkctl", terminal_width=80)).splitlines()

    first_screen = {line.split()[0] for line in shown[:24] if line.startswith("  ")}
    assert first_screen >= {"up", "down", "status", "logs", "why", "back", *SECTIONS["Every day"]}
    assert max(map(len, shown)) <= 80


@pytest.mark.parametrize("words", [["--version", "--json"], ["--json", "--version"]])
def test_the_version_as_json(words):
    assert json.loads(subprocess.check_output([*SPARKCTL, *words])) == {"version": sparkctl.__version__}

"""Every `sparkctl ...` that a message, a help text or a page suggests names a real command and real options."""

import ast
import re
from pathlib import Path

import click
import pytest

from sparkctl.cli.main import cli

ROOT = Path(__file__).parents[1]
# Stands for a value that is filled in when the message is made.
HOLE = "\0"
QUOTED = re.compile(r"`sparkctl ([^`]+)`")
ON_ITS_OWN_LINE = re.compile(r"(?m)^ *(?:\$ )?sparkctl ([^\n]+)")
BLOCK = re.compile(r"(?ms)^ *```(?:sh|console|bash)\n(.*?)^ *```")
WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
ENDS = ("--", "|", ">", ">>", "<", "&&", "||", "&", "#", ";")


def strings_in(source):
    """Yields each string of a module. The pieces of an f-string come as one."""
    waiting = [ast.parse(source)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else HOLE for part in node.values)
            waiting += [part.value for part in node.values if isinstance(part, ast.FormattedValue)]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        else:
            waiting += ast.iter_child_nodes(node)


def suggestions_in(file):
    text = file.read_text()
    if file.suffix == ".py":
        return (
            [line for one in strings_in(text) for line in QUOTED.findall(one)] if "`sparkctl" in text else []
        )
    typed = ON_ITS_OWN_LINE.findall("\n".join(BLOCK.findall(text)).replace("\\\n", ""))
    return [*QUOTED.findall(text), *typed]


def mistake_in(line):
    """Says what is wrong with the words after `sparkctl`. Arguments are not judged, since they are the reader's."""
    context, words = click.Context(cli, info_name="sparkctl"), iter(WORD.findall(line))
    for word in words:
        command = context.command
        if word in ENDS:
            break
        if re.match(r"--?[a-zA-Z]", word) and word not in ("-h", "--help"):
            name = word.partition("=")[0].rstrip(HOLE)
            option = next((one for one in command.params if name in (*one.opts, *one.secondary_opts)), None)
            if option is None:
                return f"`{context.command_path}` has no option {name}"
            if not (option.is_flag or option.count or "=" in word):
                next(words, None)
        elif isinstance(command, click.Group) and not word.startswith("-"):
            if not re.fullmatch(r"[a-z][a-z-]*", word):  # a placeholder, such as COMMAND
                break
            if word not in command.list_commands(context):
                return f"`{context.command_path}` has no command {word}"
            context = click.Context(command.get_command(context, word), context, word)
    return None


@pytest.mark.parametrize(
    ("line", "mistake"),
    [
        (f"up {HOLE} --add --for=2h", None),
        ("--home up releases keep 4 --dry-run", None),
        ("run night --each f -- render --steps 4", None),
        ("status --json | jq -r .state", None),
        ("upp prod", "`sparkctl` has no command upp"),
        ("releases kept 4", "`sparkctl releases` has no command kept"),
        (f"logs {HOLE} --before", "`sparkctl logs` has no option --before"),
    ],
)
def test_a_mistake_is_found(line, mistake):
    assert mistake_in(line) == mistake


@pytest.mark.parametrize(
    ("pattern", "at_least"),
    [("sparkctl/**/*.py", 150), ("docs/**/*.md", 150), ("README.md", 1), ("p*s/*.yaml", 1)],
)
def test_suggested_commands_exist(pattern, at_least):
    found = [(file, line) for file in sorted(ROOT.glob(pattern)) for line in suggestions_in(file)]

    assert len(found) >= at_least
    assert [f"{file.relative_to(ROOT)}: {why}" for file, line in found if (why := mistake_in(line))] == []

"""Answers a shell that asks what may come next. It reads local files, and asks no daemon or node."""

import functools
import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterable

import click
from click import shell_completion
from click.shell_completion import CompletionItem, FishComplete, add_completion_class, split_arg_string

from sparkctl.cli.complete import names
from sparkctl.cli.options import GlobalOptions
from sparkctl.errors import SparkctlError
from sparkctl.home import Home

VARIABLE = "_SPARKCTL_COMPLETE"
Names = Callable[[Home], Iterable[str]]
# By a word of the parameter's metavar, else by its name, so that a new command needs nothing of its own.
NAMES: dict[str, Names] = {
    "profile": names.profiles,
    "playbook": names.playbooks,
    "workload": names.workloads,
    "node": names.nodes,
    "check": names.checks,
    "release": names.releases,
    "fault": names.faults,
    "kind": names.event_kinds,
}
PATHS = {"file": "file", "path": "file", "dir": "dir"}
# Where the usage has a word that says too little.
SPECIAL = {
    ("show", "name"): "profile",
    ("rollback", "profile"): "release",
    ("diff", "first"): "release",
    ("diff", "second"): "release",
    # A count, and the API's checks where the others are the hosts'.
    ("start", "nodes"): "",
    ("test", "check"): "",
}


def attach(command: click.Command) -> None:
    """Let Tab complete the parameters of a command and of its subcommands."""
    for parameter in command.params:
        if (kinds := kinds_of(command, parameter)) and not isinstance(parameter.type, click.Choice):
            parameter.shell_complete = functools.partial(_offer, kinds)  # type: ignore[method-assign]
    for inner in getattr(command, "commands", {}).values():
        attach(inner)


def kinds_of(command: click.Command, parameter: click.Parameter) -> list[str]:
    for usage in (parameter.metavar, parameter.name):
        words = re.findall("[a-z_]+", (usage or "").lower())
        kinds = [SPECIAL.get((command.name or "", word), word.removesuffix("s")) for word in words]
        if known := [kind for kind in kinds if kind in NAMES or kind in PATHS]:
            return known
    return []


def _offer(kinds: list[str], ctx: click.Context, incomplete: str) -> list[CompletionItem]:
    if kinds[0] in PATHS:
        return [CompletionItem(incomplete, type=PATHS[kinds[0]])]
    # The shell hands over what was typed, with nothing expanded.
    home = Home.find(os.path.expandvars(ctx.ensure_object(GlobalOptions).folder or ""))
    try:
        found = dict.fromkeys(name for kind in kinds if kind in NAMES for name in NAMES[kind](home))
    except (SparkctlError, OSError):
        return []  # an error would land in the middle of the line
    return [CompletionItem(name) for name in found if name.startswith(incomplete) and name.isprintable()]


@add_completion_class
class Bash(shell_completion.BashComplete):
    """Bash splits words at `=`, `:` and `@`, and puts what it is offered on the line unquoted."""

    def get_completion_args(self) -> tuple[list[str], str]:
        words = [*split_arg_string(os.environ["COMP_WORDS"]), ""]
        position = min(int(os.environ["COMP_CWORD"]), len(words) - 1)
        joined: list[str] = []
        for before, word in itertools.pairwise(words[: position + 1]):
            if joined and {before, word} & {"=", ":", "@"}:
                joined[-1] += word
            else:
                joined.append(word)
        return joined[:-1], "".join(joined[-1:])

    def format_completion(self, item: CompletionItem) -> str:
        return f"{item.type},{shlex.quote(item.value)}"


class WholeWords(shell_completion.ShellComplete):
    """Zsh and fish replace the whole word, so `--skip=` must stay in front of what is offered."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        items = super().get_completions(args, incomplete)
        if option := re.match(r"--[\w-]+=", incomplete):
            for item in items:
                item.value = option[0] + item.value
        return items


@add_completion_class
class Zsh(WholeWords, shell_completion.ZshComplete):
    pass


@add_completion_class
class Fish(WholeWords, FishComplete):
    # Click's own ends a name or a description at its first comma.
    source_template = FishComplete.source_template.replace("string split", "string split --max 1")

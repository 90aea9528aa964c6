"""Questions for a person. They go to stderr, so that `--json` stays clean."""

import os
import shlex
import sys

import click

from sparkctl.cli.options import GlobalOptions
from sparkctl.cli.output.terminal import clean, say
from sparkctl.errors import Refused


def attended() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def answer_to(question: str) -> str:
    click.echo(clean(question), nl=False, err=True)
    if not (line := sys.stdin.readline()):
        raise click.Abort
    return line.strip()


def confirm(to_do: str, *, warning: str = "", outcome: str = "nothing was changed") -> None:
    """Refuse unless the owner says yes. `to_do` completes "add --yes to"."""
    if not attended():
        raise Refused(f"{outcome}, because there is no terminal to ask on; add --yes to {to_do}")
    if answer_to(" ".join(filter(None, ["Go ahead?", warning, "[y/N] "]))).lower() not in ("y", "yes"):
        raise Refused(outcome)


def trusts_host(name: str, kind: str, fingerprint: str) -> bool:
    """Ask whether to trust a host key. As with `ssh`, the answer is a whole word or the fingerprint itself."""
    say(f"{name} is new to this machine. Its {kind} key has the fingerprint {fingerprint}", err=True)
    say(f"(on the host: `ssh-keygen -lf /etc/ssh/ssh_host_{kind.lower()}_key.pub`)", err=True)
    while True:
        answer = answer_to("Trust it and connect (yes/no/[fingerprint])? ")
        if answer.lower() in ("yes", "no", "") or answer.startswith("SHA256:"):
            return answer.lower() == "yes" or answer == fingerprint


def command_line(cli: GlobalOptions, *words: str) -> str:
    """Return a command to suggest, with `--home` if this one had it."""
    same = cli.folder == os.environ.get("SPARKCTL_HOME")
    return shlex.join(["sparkctl", *([] if same or not cli.folder else ["--home", cli.folder]), *words])

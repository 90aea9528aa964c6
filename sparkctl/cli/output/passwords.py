"""Consent and the sudo password, for the commands that change a node as root."""

import sys
from collections.abc import Sequence

import click

from sparkctl.cli.options import flag
from sparkctl.cli.output.prompts import attended, confirm
from sparkctl.cli.output.terminal import say
from sparkctl.errors import Refused

yes_option = flag("--yes", "-y", help="Go ahead without asking, where sudo needs no password.")
password_stdin_option = flag("--password-stdin", help="Read the sudo password from the first line of stdin.")


def get_consent(command: str, want_password: Sequence[str], yes: bool) -> None:
    """Refuse unless the owner agrees. Typing the password is consent enough."""
    if want_password and not attended():
        raise Refused(
            f"sudo wants a password on {', '.join(want_password)}, and there is no terminal to ask on; "
            f"run this in one, or pipe the password to `sparkctl {command} --password-stdin`"
        )
    if not want_password and not yes:
        confirm("make these changes")


def ask_password(logins: Sequence[str], refused: bool) -> str | None:
    import getpass

    if not attended():
        return None
    if refused:
        say(f"That is not the password of {', '.join(logins)}.", err=True)
    try:
        password = getpass.getpass(f"sudo password for {', '.join(logins)}: ")
    except EOFError:
        raise click.Abort from None
    if not password:
        raise Refused("no password was given, so nothing was changed")
    return password


def read_password(logins: Sequence[str], refused: bool) -> str | None:
    if attended():  # it would be echoed
        return ask_password(logins, refused)
    return None if refused else sys.stdin.readline().rstrip("\r\n")

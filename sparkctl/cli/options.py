"""The options that several commands take."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from sparkctl.home import Home

Command = TypeVar("Command", bound=Callable[..., Any])


class GlobalOptions:
    def __init__(self, *, json: bool = False) -> None:
        self.folder = os.environ.get("SPARKCTL_HOME")
        self.json, self.debug = json, False

    @property
    def home(self) -> Home:
        return Home.find(self.folder)


def common_options(command: Command) -> Command:
    """They may come before the command's name or after it."""

    def keep(context: click.Context, option: click.Parameter, value: object) -> None:
        if value and option.name:
            setattr(context.ensure_object(GlobalOptions), option.name, value)

    shared: dict[str, Any] = {"expose_value": False, "callback": keep}
    for option in (
        click.option("--debug", is_flag=True, help="Show tracebacks.", **shared),
        click.option("--json", is_flag=True, help="Print one JSON document.", **shared),
        click.option(
            "--home", "folder", metavar="DIR", help="Keep configuration and state in DIR.", **shared
        ),
    ):
        command = option(command)
    return command


skip_option = click.option("--skip", metavar="CHECK", multiple=True, help="Go ahead without this check.")
no_wait_option = click.option("--no-wait", is_flag=True, help="Return once the checks have passed.")
no_drain_option = click.option(
    "--no-drain", is_flag=True, help="Do not wait for open requests before a stop."
)
empty_cache_option = click.option(
    "--empty-cache", is_flag=True, help="Throw away the compiled kernels that are kept for what it starts."
)

follow_option = click.option(
    "-f", "--follow", is_flag=True, help="Keep printing; with --json, one object a line."
)

"""The options that several commands take."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from sparkctl.home import Home
from sparkctl.units import parse_count, parse_size, parse_time

Command = TypeVar("Command", bound=Callable[..., Any])


class GlobalOptions:
    def __init__(self, *, json: bool = False) -> None:
        self.folder = os.environ.get("SPARKCTL_HOME")
        self.json, self.debug, self.verbose = json, False, False

    @property
    def home(self) -> Home:
        return Home.find(self.folder)


def _keep(context: click.Context, option: click.Parameter, value: object) -> None:
    if value and option.name:
        setattr(context.ensure_object(GlobalOptions), option.name, value)


def common_options(command: Command) -> Command:
    """Add the global options, which may come before a command's name or after it."""
    option = functools.partial(click.option, expose_value=False, callback=_keep)
    home = option("--home", "folder", metavar="DIR", help="Keep configuration and state in DIR.")
    json = option("--json", is_flag=True, help="Print one JSON document.")
    debug = option("--debug", is_flag=True, help="Show tracebacks.")
    return home(json(debug(command)))


def pass_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the global options, and pass their values as the command's first argument."""
    return common_options(click.pass_obj(command))


class Duration(click.ParamType[float]):
    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_time(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Size(click.ParamType[int]):
    name = "size"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parse_size(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Count(click.ParamType[int]):
    name = "count"

    def __init__(self, least: int, most: int) -> None:
        self.least, self.most = least, most

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            count = parse_count(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if not self.least <= count <= self.most:
            self.fail(f"expected a number from {self.least:,} to {self.most:,}, not {count:,}", param, ctx)
        return count


NUMBER = click.IntRange(1, 2**62)


def flag(*names: str, help: str) -> Callable[[Command], Command]:
    return click.option(*names, is_flag=True, help=help)


def no_flag(name: str, help: str) -> Callable[[Command], Command]:
    """Make the option `--no-NAME`, whose parameter NAME is True unless it is given."""
    return click.option(f"--no-{name}", name, is_flag=True, help=help, callback=lambda _, __, no: not no)


skip_option = click.option("--skip", metavar="CHECK", multiple=True, help="Go ahead without this check.")
no_wait_option = no_flag("wait", help="Return once the checks have passed.")
no_drain_option = no_flag("drain", help="Do not wait for open requests before a stop.")
queue_option = flag("--queue", help="If another command is in the way, wait for it and do not exit 3.")
empty_cache_option = flag(
    "--empty-cache", help="Discard the cached GPU kernels, so that they are compiled afresh."
)
verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_keep,
    help="Also print routine steps: the memory sums, the rails and each rank's phases.",
)
follow_option = flag("-f", "--follow", "following", help="Keep printing; with --json, one object a line.")


def launch_options(command: Command) -> Command:
    """Add the options that every command takes which starts ranks."""
    return skip_option(no_wait_option(no_drain_option(queue_option(verbose_option(command)))))

"""Asks the daemon, and first starts one if none of this version answers."""

import contextlib
import os
from collections.abc import Callable
from typing import TypeVar

import click

from sparkctl.api.routes import ROUTES
from sparkctl.cli.connection import OnProgress, OtherVersion, ask_if_running, client_for, request
from sparkctl.cli.options import GlobalOptions
from sparkctl.cli.output.result import Show, print_result
from sparkctl.cli.output.terminal import say
from sparkctl.client import ApiError, Client, ErrorCode
from sparkctl.documents import Document
from sparkctl.errors import Exit, Refused, SparkctlError
from sparkctl.home import Home

__all__ = ["OtherVersion", "ask", "ask_if_running", "call", "call_and_show", "follow", "follow_to_end"]

T = TypeVar("T")


def call(cli: GlobalOptions, route: str, fields: Document | None = None) -> Document:
    """Return the reply of a route of the API."""
    reply = _with_daemon(cli.home, lambda client: _with_agent(client, route).call(route, **(fields or {})))
    if advice := reply.pop("other_controller", None):
        say(f"warning: {advice}", err=True)
    return reply


def call_and_show(cli: GlobalOptions, route: str, fields: Document, show: Show) -> int:
    """Print a route's reply, and return the exit code."""
    reply = call(cli, route, fields)
    return print_result(cli, {"result": reply, "exit": ROUTES[route].exit_code(reply)}, show)


def follow(cli: GlobalOptions, route: str, fields: Document, show: Show) -> int:
    """Show each line of a stream, and return the exit code."""

    def read(client: Client) -> None:
        for line in client.stream(route, **fields):
            show(line)

    _with_daemon(cli.home, read)
    return Exit.OK


def follow_to_end(
    cli: GlobalOptions, route: str, fields: Document, progress: Show, until: str | None = None
) -> Document:
    """Show an operation's progress, and return its last line, or the first that has the key `until`."""

    def read(client: Client) -> Document:
        with contextlib.closing(_with_agent(client, route).stream(route, **fields)) as lines:
            for line in lines:
                if "exit" in line or until in line:
                    return line
                progress(line)
        raise client.transport.gone()

    return _with_daemon(cli.home, read)


def ask(cli: GlobalOptions, route: str, body: Document, progress: OnProgress | None = None) -> Document:
    """Ask a route of sparkctl 0.1. Return its last message, after giving the earlier ones to `progress`."""
    return _with_daemon(cli.home, lambda client: request(client.transport.home, route, body, progress))


def _with_agent(client: Client, route: str) -> Client:
    """Offer this login's SSH agent, unless the request only reads."""
    if ROUTES[route].method != "GET" and (agent := os.environ.get("SSH_AUTH_SOCK")):
        client.call("offer_ssh_agent", socket=agent)
    return client


def _with_daemon(home: Home, work: Callable[[Client], T]) -> T:
    if (command := click.get_current_context(silent=True)) and command.params.get("dry_run"):
        return _leaving_nothing_running(home, work)
    try:
        return _starting_one(home, work)
    except ApiError as error:
        if error.code is not ErrorCode.OTHER_VERSION:
            raise
    from sparkctl.cli.autostart import end_older_daemon

    end_older_daemon(home)
    try:
        return _starting_one(home, work)
    except ApiError as error:
        if error.code is not ErrorCode.OTHER_VERSION:
            raise
    raise Refused(
        "the service runs another copy of sparkctl, which is older; "
        "point it at this one with `sparkctl daemon install`"
    )


def _leaving_nothing_running(home: Home, work: Callable[[Client], T]) -> T:
    """Any command's `--dry-run` neither starts a daemon nor replaces an older one."""
    try:
        return work(client_for(home))
    except ApiError as error:
        if error.code not in (ErrorCode.NO_DAEMON, ErrorCode.OTHER_VERSION):
            raise
    from sparkctl.daemon.preview import preview_daemon

    with preview_daemon(home) as its_home:
        return work(client_for(its_home))


def _starting_one(home: Home, work: Callable[[Client], T]) -> T:
    try:
        return work(client_for(home))
    except ApiError as error:
        if error.code is not ErrorCode.NO_DAEMON:
            raise
    from sparkctl.cli.autostart import start_daemon  # most commands need not pay for its imports

    start_daemon(home)
    try:
        return work(client_for(home))
    except ApiError as error:
        if error.code is not ErrorCode.NO_DAEMON:
            raise
    raise SparkctlError(f"the daemon ended as soon as it had started; see {home.daemon_log}")

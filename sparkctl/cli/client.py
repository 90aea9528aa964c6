"""Asks the daemon, and first starts one if none of this version answers."""

from sparkctl.cli.connection import NoDaemon, OnProgress, OtherVersion, ask_if_running, request
from sparkctl.cli.options import GlobalOptions
from sparkctl.cli.output.result import Show, print_result
from sparkctl.documents import Document
from sparkctl.errors import Refused, SparkctlError
from sparkctl.home import Home

__all__ = ["ask", "ask_and_show", "ask_if_running"]


def ask(cli: GlobalOptions, route: str, body: Document, progress: OnProgress | None = None) -> Document:
    """Return the daemon's last message, after giving the earlier ones to `progress`."""
    try:
        return _request_or_start(cli.home, route, body, progress)
    except OtherVersion:
        from sparkctl.cli.autostart import end_older_daemon

        end_older_daemon(cli.home)
    try:
        return _request_or_start(cli.home, route, body, progress)
    except OtherVersion:
        raise Refused(
            "the service runs another copy of sparkctl, which is older; "
            "point it at this one with `sparkctl daemon install`"
        ) from None


def ask_and_show(
    cli: GlobalOptions, route: str, body: Document, show: Show, progress: Show | None = None
) -> int:
    """Ask the daemon, print its result or its error, and return the exit code."""
    return print_result(cli, ask(cli, route, body, progress), show)


def _request_or_start(home: Home, route: str, body: Document, progress: OnProgress | None) -> Document:
    try:
        return request(home, route, body, progress)
    except NoDaemon:
        from sparkctl.cli.autostart import start_daemon  # most commands need not pay for its imports

        start_daemon(home)
    try:
        return request(home, route, body, progress)
    except NoDaemon:
        raise SparkctlError(f"the daemon ended as soon as it had started; see {home.daemon_log}") from None

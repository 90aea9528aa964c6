"""Asks the daemon, and first starts one if none of this version answers."""

from sparkctl.cli.connection import NoDaemon, OnProgress, OtherVersion, ask_if_running, request
from sparkctl.cli.options import GlobalOptions
from sparkctl.documents import Document
from sparkctl.errors import Refused, SparkctlError

__all__ = ["ask", "ask_if_running"]


def ask(settings: GlobalOptions, route: str, body: Document, progress: OnProgress | None = None) -> Document:
    """Return the daemon's last message, after giving the earlier ones to `progress`."""
    home = settings.home
    try:
        return request(home, route, body, progress)
    except (NoDaemon, OtherVersion) as error:
        from sparkctl.cli import autostart  # most commands need not pay for its imports

        if isinstance(error, OtherVersion):
            autostart.end_older_daemon(home)
        autostart.start_daemon(home)
    try:
        return request(home, route, body, progress)
    except NoDaemon:
        raise SparkctlError(f"the daemon ended as soon as it had started; see {home.daemon_log}") from None
    except OtherVersion:
        raise Refused(
            "the service runs another copy of sparkctl, which is older; "
            "point it at this one with `sparkctl daemon install`"
        ) from None

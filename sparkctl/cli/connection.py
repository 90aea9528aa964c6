"""Requests to a running daemon by the routes of sparkctl 0.1, of which `about` and `stop` suit every release."""

import contextlib
import os
from collections.abc import Callable, Iterator

import sparkctl
from sparkctl.client import ApiError, Client, ErrorCode
from sparkctl.documents import Document
from sparkctl.errors import SparkctlError
from sparkctl.home import Home

OnProgress = Callable[[Document], None]


class OtherVersion(ApiError):
    """The daemon is of another release, and has done nothing."""


def client_for(home: Home) -> Client:
    """Make a client that accepts only a daemon of its own release, so that an upgrade takes effect."""
    return Client(home, version=sparkctl.__version__)


def request(home: Home, route: str, body: Document, progress: OnProgress | None = None) -> Document:
    """Return the daemon's last message, after giving the earlier ones to `progress`."""
    for message in _messages(home, route, {**body, "agent_socket": os.environ.get("SSH_AUTH_SOCK")}):
        if "exit" in message:
            return message
        if progress:
            progress(message)
    raise client_for(home).transport.gone()


def ask_if_running(home: Home, route: str) -> Document | None:
    try:
        last = request(home, route, {})
    except ApiError as error:
        if error.code is ErrorCode.NO_DAEMON:
            return None
        if error.code is ErrorCode.OTHER_VERSION:
            raise OtherVersion(error.code, error.message) from None
        raise
    if "result" not in last:
        raise SparkctlError(last["error"])
    result: Document = last["result"]
    return result


def _messages(home: Home, route: str, body: Document) -> Iterator[Document]:
    with contextlib.closing(client_for(home).transport.exchange("POST", f"/v1/{route}", body)) as messages:
        yield from messages

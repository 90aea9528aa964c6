"""One request to a running daemon, over HTTP on its Unix socket."""

import contextlib
import http.client
import json
import os
import socket
from collections.abc import Callable, Iterator

import sparkctl
from sparkctl.documents import Document
from sparkctl.errors import SparkctlError
from sparkctl.home import Home

OnProgress = Callable[[Document], None]


class NoDaemon(Exception):
    """Nothing listens on the socket, so nothing was sent."""


class OtherVersion(Exception):
    """The daemon is of another version, and has done nothing."""


class _Connection(http.client.HTTPConnection):
    def __init__(self, home: Home) -> None:
        super().__init__("localhost")
        self._path = os.fspath(home.socket)

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        try:
            self.sock.connect(self._path)
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise NoDaemon from None


def is_listening(home: Home) -> bool:
    with contextlib.closing(_Connection(home)) as connection, contextlib.suppress(NoDaemon):
        connection.connect()
        return True
    return False


def request(home: Home, route: str, body: Document, progress: OnProgress | None = None) -> Document:
    """Return the daemon's last message, after giving the earlier ones to `progress`."""
    for message in _messages(home, route, {**body, "agent_socket": os.environ.get("SSH_AUTH_SOCK")}):
        if "exit" in message:
            return message
        if progress:
            progress(message)
    raise SparkctlError(
        "the daemon went away; what runs on the nodes is untouched, and the next command starts a daemon "
        f"that goes on where this one left off (its log is {home.daemon_log})"
    )


def ask_if_running(home: Home, route: str) -> Document | None:
    try:
        last = request(home, route, {})
    except NoDaemon:
        return None
    if "result" not in last:
        raise SparkctlError(last["error"])
    result: Document = last["result"]
    return result


def _messages(home: Home, route: str, body: Document) -> Iterator[Document]:
    cut_off = (ConnectionError, http.client.HTTPException)
    with contextlib.closing(_Connection(home)) as connection, contextlib.suppress(*cut_off):
        headers = {"Sparkctl-Version": sparkctl.__version__}
        connection.request("POST", f"/v1/{route}", json.dumps(body).encode(), headers)
        reply = connection.getresponse()
        if reply.status in (http.HTTPStatus.NOT_FOUND, http.HTTPStatus.CONFLICT):
            raise OtherVersion
        if reply.status != http.HTTPStatus.OK:
            raise SparkctlError(f"the daemon answered {reply.status} {reply.reason}; see {home.daemon_log}")
        yield from (json.loads(line) for line in reply if line.endswith(b"\n"))

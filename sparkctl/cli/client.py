"""Talks to the daemon, and starts one when none answers."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator

import sparkctl
from sparkctl.cli.options import GlobalOptions
from sparkctl.cli.output.terminal import say
from sparkctl.documents import Document
from sparkctl.errors import Refused, SparkctlError
from sparkctl.home import MAX_DAEMON_LOG_BYTES, Home
from sparkctl.node.files import is_locked
from sparkctl.node.waiting import wait_until

START_DEADLINE = 30.0


class OtherVersion(Exception):
    pass


def ask(
    settings: GlobalOptions, route: str, body: Document, progress: Callable[[Document], None] | None = None
) -> Document:
    """The daemon's last message, after handing it the earlier ones."""
    home = settings.home
    try:
        return _request(_connect_or_start(home), home, route, body, progress)
    except OtherVersion:
        _replace_older_daemon(home)
    try:
        return _request(_connect_or_start(home), home, route, body, progress)
    except OtherVersion:
        raise Refused(
            "the service runs another copy of sparkctl, which is older; "
            "point it at this one with `sparkctl daemon install`"
        ) from None


def ask_if_running(home: Home, route: str) -> Document | None:
    if (connection := _connect(home)) is None:
        return None
    last = _request(connection, home, route, {}, None)
    if "result" not in last:
        raise SparkctlError(last["error"])
    result: Document = last["result"]
    return result


def stop_daemon(home: Home) -> Document | None:
    stopped = ask_if_running(home, "stop")
    if stopped and not wait_until(lambda: not is_locked(home.lock), START_DEADLINE):
        raise SparkctlError(f"the daemon (pid {stopped['pid']}) did not stop within {START_DEADLINE:g}s")
    return stopped


def _request(
    connection: socket.socket,
    home: Home,
    route: str,
    body: Document,
    progress: Callable[[Document], None] | None,
) -> Document:
    with connection:
        for message in _messages(
            connection, route, {**body, "agent_socket": os.environ.get("SSH_AUTH_SOCK")}
        ):
            if "exit" in message:
                return message
            if progress:
                progress(message)
    raise SparkctlError(
        "the daemon went away; what runs on the nodes is untouched, and the next command starts a daemon "
        f"that goes on where this one left off (its log is {home.daemon_log})"
    )


def _messages(connection: socket.socket, route: str, body: Document) -> Iterator[Document]:
    # HTTP/1.0 by hand, since importing http.client would add a third to the time that `status` takes.
    data = json.dumps(body).encode()
    head = f"POST /v1/{route} HTTP/1.0\r\nSparkctl-Version: {sparkctl.__version__}"
    try:
        connection.sendall(f"{head}\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data)
        with connection.makefile("rb") as reply:
            if reply.readline().split()[1:2] in ([b"404"], [b"409"]):
                raise OtherVersion
            while reply.readline().strip():
                pass
            yield from (json.loads(line) for line in reply if line.endswith(b"\n"))
    except (ConnectionResetError, BrokenPipeError):
        return


def _connect(home: Home) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(os.fspath(home.socket))
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        connection.close()
        return None
    return connection


def _connect_or_start(home: Home) -> socket.socket:
    if connection := _connect(home):
        return connection
    if not home.cluster_file.exists() and not home.database.exists():
        raise home.no_cluster()
    return _start_service(home) or _spawn_daemon(home)


def _start_service(home: Home) -> socket.socket | None:
    """A service that will not start must not keep anyone from `down`, so it only earns a warning."""
    from sparkctl.daemon.service import Service

    if (service := Service.installed(home)) is None:
        return None
    home.make_state()
    try:
        service.start()
    except SparkctlError as error:
        say(f"warning: {error}; starting a daemon outside it", err=True)
        return None
    return _connect(home)


def _spawn_daemon(home: Home) -> socket.socket:
    import subprocess

    home.make_state()
    too_long = home.daemon_log.exists() and home.daemon_log.stat().st_size > MAX_DAEMON_LOG_BYTES
    with home.daemon_log.open("wb" if too_long else "ab") as log:
        before = log.tell()
        daemon = subprocess.Popen(
            home.daemon_command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            start_new_session=True,
        )
    deadline = time.monotonic() + START_DEADLINE
    # Ours may lose the lock to another command's, which will do as well.
    while time.monotonic() < deadline and (daemon.poll() is None or is_locked(home.lock)):
        if connection := _connect(home):
            return connection
        time.sleep(0.01)
    said = home.daemon_log.read_bytes()[before:].decode(errors="replace").strip().removeprefix("error: ")
    if not said and daemon.returncode is None:
        said = f"no answer within {START_DEADLINE:g}s"
    silent = (
        f"it ended with code {daemon.returncode} and wrote nothing to {home.daemon_log}; is the disk full?"
    )
    raise SparkctlError(f"cannot start the daemon: {said or silent}")


def _replace_older_daemon(home: Home) -> None:
    import signal

    from packaging.version import Version

    from sparkctl.daemon.service import Service

    about = ask_if_running(home, "about")
    if about and Version(about["version"]) > Version(sparkctl.__version__):
        raise Refused(
            f"the daemon is sparkctl {about['version']}, and this is {sparkctl.__version__}; upgrade it"
        )
    if about and about["busy"]:
        raise Refused(
            f"an older daemon ({about['version']}) is in the middle of an operation; try again after it"
        )
    service = Service.installed(home)
    if about and service and service.main_pid() == about["pid"]:
        os.kill(about["pid"], signal.SIGHUP)  # systemd then starts it again, which we may have no right to do
        wait_until(lambda: service.main_pid() != about["pid"], START_DEADLINE)
    else:
        stop_daemon(home)

"""HTTP on the daemon's Unix socket, with deadlines."""

import contextlib
import json
import os
import socket
import time
import urllib.parse
from collections.abc import Generator, Iterator

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.api.routes import (
    API_VERSION,
    HEARTBEAT_HEADER,
    HEARTBEAT_INTERVAL,
    PREFIX,
    ROUTES,
    VERSION_HEADER,
)
from sparkctl.client.http import Response, request_bytes
from sparkctl.documents import Document
from sparkctl.home import Home

Documents = Generator[Document, None, None]


class Transport:
    def __init__(self, home: Home, timeout: float, version: str | None = None) -> None:
        """`timeout` is how long the daemon may be silent. One that is only busy sends heartbeats."""
        self.home, self.timeout, self.version = home, timeout, version
        self.prefix = ""
        self.headers = {
            HEARTBEAT_HEADER: f"{min(HEARTBEAT_INTERVAL, timeout / 4):g}",
            "Content-Type": "application/json",
            **({VERSION_HEADER: version} if version else {}),
        }

    def is_listening(self) -> bool:
        try:
            self._connect().close()
        except ApiError as error:
            return error.code is not ErrorCode.NO_DAEMON
        return True

    def call(self, name: str, fields: Document) -> Document:
        for reply in list(self.send(name, fields)):
            return reply
        raise self.gone()

    def send(self, name: str, fields: Document, deadline: float | None = None) -> Documents:
        """Yield a route's reply, or each line of its stream. `deadline` is a time of `time.monotonic`."""
        route = ROUTES[name]
        in_path = {key: _quote(value) for key, value in fields.items() if f"{{{key}}}" in route.path}
        target = PREFIX + route.path.format_map(in_path)
        rest = {key: value for key, value in fields.items() if key not in in_path}
        if route.method != "GET":
            return self.exchange(route.method, target, rest, deadline)
        given = {key: value for key, value in rest.items() if value is not None}
        query = urllib.parse.urlencode(given, doseq=True, errors="replace")
        return self.exchange("GET", f"{target}?{query}" if query else target, None, deadline)

    def exchange(
        self, method: str, target: str, body: Document | None, deadline: float | None = None
    ) -> Documents:
        data = b"" if body is None else json.dumps(body).encode()
        request = request_bytes(method, self.prefix + target, self.headers, data)
        with self._connect() as stream, stream.makefile("rb") as file:
            try:
                stream.sendall(request)
                self._limit_next_read(stream, deadline)
                if (reply := Response(file)).status >= 300:
                    raise self._error_in(reply)
                yield from map(_unless_an_error, self._lines(reply, stream, deadline))
            except TimeoutError:
                if deadline is not None and time.monotonic() >= deadline:
                    raise ApiError(ErrorCode.TIMED_OUT, "the time to wait has run out") from None
                raise self._silent(f"has said nothing for {self.timeout:g}s") from None
            except OSError:
                raise self.gone() from None
            except (ValueError, LookupError):
                raise self._not_the_api() from None

    def gone(self) -> ApiError:
        return ApiError(
            ErrorCode.DAEMON_GONE,
            "the daemon went away; what runs on the nodes is untouched, and the next command starts a daemon "
            f"that goes on where this one left off (its log is {self.home.daemon_log})",
        )

    def _connect(self) -> socket.socket:
        try:
            with contextlib.ExitStack() as unless_connected:
                stream = unless_connected.enter_context(socket.socket(socket.AF_UNIX))
                stream.settimeout(self.timeout)
                stream.connect(os.fspath(self.home.socket))
                unless_connected.pop_all()
                return stream
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise ApiError(ErrorCode.NO_DAEMON, f"no daemon is running for {self.home.config}") from None
        except PermissionError as error:
            remedy = f"if {self.home.state} is yours, give it mode 700"
            message = f"cannot reach the daemon at {self.home.socket}: {error.strerror}; {remedy}"
            raise ApiError(ErrorCode.NO_DAEMON, message, remedy) from None
        except BlockingIOError:
            raise self._silent("accepts no more connections") from None

    def _limit_next_read(self, stream: socket.socket, deadline: float | None) -> None:
        if deadline is not None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            stream.settimeout(min(self.timeout, left))

    def _lines(self, reply: Response, stream: socket.socket, deadline: float | None) -> Iterator[Document]:
        """A heartbeat is a space, which JSON allows before a line's value."""
        pending = bytearray()
        for data in reply.pieces():
            pending += data
            if b"\n" in data:
                *lines, pending = pending.split(b"\n")
                yield from map(json.loads, lines)
            self._limit_next_read(stream, deadline)

    def _error_in(self, reply: Response) -> ApiError:
        if reply.headers.get("content-type") == "application/json":
            return ApiError.from_document(json.loads(b"".join(reply.pieces())))
        if reply.status in (404, 409):
            message = f"the daemon is another release of sparkctl, without version {API_VERSION} of the API"
            return ApiError(ErrorCode.OTHER_VERSION, message)
        message = f"the daemon answered with the status {reply.status}; see {self.home.daemon_log}"
        return ApiError(ErrorCode.INTERNAL, message)

    def _not_the_api(self) -> ApiError:
        return ApiError(ErrorCode.INTERNAL, f"what answers on {self.home.socket} is not sparkctl's API")

    def _silent(self, symptom: str) -> ApiError:
        pid = "PID"
        with contextlib.suppress(OSError, ValueError):
            pid = str(int(self.home.lock.read_text()))
        remedy = (
            f"`kill -9 {pid}` ends it without touching the workloads, and the next command starts another"
        )
        return ApiError(
            ErrorCode.DAEMON_SILENT, f"the daemon {symptom}, so it may be frozen; {remedy}", remedy
        )


def _quote(value: object) -> str:
    return urllib.parse.quote(str(value), safe="", errors="replace")


def _unless_an_error(line: Document) -> Document:
    """A stream that fails after it has begun ends with a line that has only `error`."""
    if line.keys() == {"error"} and isinstance(line["error"], dict):
        raise ApiError.from_document(line["error"])
    return line

"""HTTP to the daemon's TCP listener, or to a proxy in front of it."""

import socket
import urllib.parse

from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.client.http import Response
from sparkctl.client.transport import Transport
from sparkctl.home import Home

PORTS = {"http": 80, "https": 443}
# What a proxy answers while the daemon behind it is away.
NO_UPSTREAM = (502, 503, 504)


class TcpTransport(Transport):
    def __init__(self, url: str, token: str, timeout: float, version: str | None) -> None:
        super().__init__(Home.find(), timeout, version)
        parts, token = urllib.parse.urlsplit(url.strip()), token.strip()
        if parts.scheme not in PORTS or not parts.hostname or parts.username:
            raise ValueError(f'`url` must be an address such as http://127.0.0.1:4100, not "{url}"')
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("`url` needs a `token`, as `sparkctl web token` prints it")
        self._site, self._is_tls = f"{parts.scheme}://{parts.netloc}", parts.scheme == "https"
        self._address = parts.hostname, parts.port or PORTS[parts.scheme]
        self.prefix = urllib.parse.quote(parts.path.rstrip("/"), safe="/%")
        self.headers |= {"Host": parts.netloc, "Authorization": f"Bearer {token}"}

    def gone(self) -> ApiError:
        message = f"the connection to {self._site} ended before the answer did; what runs is untouched"
        return ApiError(ErrorCode.DAEMON_GONE, message, "ask again")

    def _connect(self) -> socket.socket:
        try:
            stream = socket.create_connection(self._address, self.timeout)
            if not self._is_tls:
                return stream
            import ssl  # it is slow to import, and few need it

            return ssl.create_default_context().wrap_socket(stream, server_hostname=self._address[0])
        except OSError as error:
            raise self._unreachable(error.strerror or str(error)) from None

    def _error_in(self, reply: Response) -> ApiError:
        if reply.headers.get("content-type") == "application/json":
            return super()._error_in(reply)
        if reply.status in NO_UPSTREAM:
            return self._unreachable(f"a proxy answered with the status {reply.status}")
        return self._not_the_api()

    def _not_the_api(self) -> ApiError:
        message = f"what answers at {self._site}{self.prefix} is not sparkctl's API"
        return ApiError(ErrorCode.NO_DAEMON, message, "`sparkctl web token --json` gives the URL")

    def _unreachable(self, cause: str) -> ApiError:
        remedy = "on the controller, `sparkctl web` starts the daemon and says where it listens"
        return ApiError(ErrorCode.NO_DAEMON, f"cannot reach the daemon at {self._site}: {cause}", remedy)

    def _silent(self, symptom: str) -> ApiError:
        remedy = "check the network, and `sparkctl status` on the controller"
        return ApiError(ErrorCode.DAEMON_SILENT, f"the daemon at {self._site} {symptom}", remedy)

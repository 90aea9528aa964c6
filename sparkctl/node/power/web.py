"""One HTTP request, whose errors never quote the URL, since a URL may hold a password."""

import base64
import http.client
import urllib.parse
from collections.abc import Mapping
from typing import NamedTuple

DEADLINE = 5.0
MAX_BYTES = 2**20


class NoAnswer(Exception):
    pass


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    challenge: str = ""
    """The header `WWW-Authenticate`."""


def send(url: str, headers: Mapping[str, str], body: bytes | None = None, timeout: float = DEADLINE) -> Reply:
    """GET, or POST a body. It takes no proxy and follows no redirect, either of which would get the password."""
    try:
        parts = urllib.parse.urlsplit(url)
        kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        connection = kind(parts.hostname or "", parts.port or kind.default_port, timeout=timeout)
        if parts.username:
            headers = {**headers, **basic(*map(urllib.parse.unquote, (parts.username, parts.password or "")))}
        try:
            connection.request("GET" if body is None else "POST", target_of(url), body, dict(headers))
            reply = connection.getresponse()
            return Reply(reply.status, reply.read(MAX_BYTES), reply.getheader("WWW-Authenticate", ""))
        finally:
            connection.close()
    except TimeoutError:
        raise NoAnswer(f"no answer within {timeout:g}s") from None
    except OSError as error:
        raise NoAnswer(error.strerror or "the connection was closed") from None
    except (ValueError, http.client.InvalidURL):
        raise NoAnswer("its URL or its secret has characters that HTTP cannot carry") from None
    except http.client.HTTPException:
        raise NoAnswer("what it answers is not HTTP") from None


def target_of(url: str) -> str:
    parts = urllib.parse.urlsplit(url)
    return (parts.path or "/") + (f"?{parts.query}" if parts.query else "")


def basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}

"""What the tests of the TCP listener share."""

import contextlib
import http.client
import json
import socket
from urllib.parse import urlsplit

from tests.support.waiting import DEADLINE


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def send(url, method, target, token=None, body=None, **headers):
    """Returns the response, with its body as `data`, and as `json` if it is that."""
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=DEADLINE)) as connection:
        connection.request(method, target, None if body is None else json.dumps(body), headers)
        reply = connection.getresponse()
        reply.data = reply.read()
    reply.json = json.loads(reply.data) if reply.getheader("Content-Type") == "application/json" else None
    return reply

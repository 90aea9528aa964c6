"""HTTP from the node itself, where a server that is bound to loopback or the fabric can be reached."""

import http.client

from sparkctl.node import secrets
from sparkctl.node.rankdir import RankDir
from sparkctl.wire.requests import Http, HttpReply

MAX_BODY_LENGTH = 4 * 2**20


def fetch(request: Http) -> HttpReply:
    folder = RankDir(request.rank or "").path
    connection = http.client.HTTPConnection(request.host, request.port, timeout=request.timeout)
    try:
        headers = {"Content-Type": request.content_type}
        if request.key:
            # A key file may list several keys.
            key = secrets.reveal(folder, request.key).partition("\n")[0].strip()
            headers["Authorization"] = f"Bearer {key}"
        body = None if request.body is None else request.body.encode(errors="surrogateescape")
        connection.request("GET" if body is None else "POST", request.path, body, headers)
        response = connection.getresponse()
        text = secrets.mask(response.read(MAX_BODY_LENGTH), secrets.values(folder))
        return HttpReply(response.status, text.decode(errors="replace"))
    except (OSError, http.client.HTTPException) as error:
        return HttpReply(None, getattr(error, "strerror", None) or str(error) or type(error).__name__)
    except ValueError:
        return HttpReply(None, "the API key or the path cannot be sent in an HTTP request")
    finally:
        connection.close()

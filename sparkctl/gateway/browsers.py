"""Which web pages may use the gateway, and the headers by which their browser learns it."""

from urllib.parse import urlsplit

from aiohttp import web

from sparkctl.address import is_loopback


def is_from_a_website(request: web.BaseRequest) -> bool:
    """Any page can make a browser post to loopback, but the browser then says which page it was."""
    if (origin := request.headers.get("Origin")) is None:
        return False
    try:
        parts = urlsplit(origin)
    except ValueError:
        return True
    return parts.scheme in ("http", "https", "") and not is_loopback(parts.hostname or "")


def permission(request: web.BaseRequest) -> web.Response:
    """The answer to a browser that asks before it sends. It asks without the key."""
    allowed = request.headers.get("Access-Control-Request-Headers", "*")
    headers = {"Access-Control-Allow-Methods": "GET, POST", "Access-Control-Allow-Headers": allowed}
    return web.Response(status=204, headers=headers)


def let_the_page_read(request: web.BaseRequest, response: web.StreamResponse) -> None:
    if "Origin" in request.headers:
        response.headers.update({"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "*"})

"""Which web pages may use the gateway, and the headers by which their browser learns it."""

from urllib.parse import urlsplit

from aiohttp import web

from sparkctl.address import is_loopback


def is_from_a_website(request: web.BaseRequest) -> bool:
    """Return True if a remote web page made the request. Any page can make a browser post to loopback."""
    if (origin := request.headers.get("Origin")) is None:
        return False
    try:
        parts = urlsplit(origin)
    except ValueError:
        return True
    return parts.scheme in ("http", "https", "") and not is_loopback(parts.hostname or "")


def preflight_response(request: web.BaseRequest) -> web.Response:
    """Answer a CORS preflight, which a browser sends without the key."""
    allowed = request.headers.get("Access-Control-Request-Headers", "*")
    headers = {"Access-Control-Allow-Methods": "GET, POST", "Access-Control-Allow-Headers": allowed}
    return web.Response(status=204, headers=headers)


def allow_origin(request: web.BaseRequest, response: web.StreamResponse) -> None:
    if "Origin" in request.headers:
        response.headers.update({"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "*"})

"""Refuses the requests that another web site makes a browser send."""

import ipaddress
import socket

from yarl import URL

from sparkctl.address import split_address
from sparkctl.api.errors import ApiError, ErrorCode
from sparkctl.config.web import Web


def require_own_site(settings: Web, host: str, origin: str | None) -> None:
    """Check a request's `Host` and `Origin`.

    A stranger can point a name of theirs at this machine, and a browser then takes the page for part of their site.
    Nobody can do that with a numeric address.
    """
    name = _url(f"http://{host}").raw_host or ""
    if not (_is_numeric(name) or name.rstrip(".") in _own_names(settings)):
        message = f'the page is not served under the name "{name}"'
        raise ApiError(
            ErrorCode.WRONG_SITE, message, "if that name is yours, put it in `web.url` in cluster.yaml"
        )
    # A proxy may have taken TLS off, and may have rewritten `Host`.
    own = (f"http://{host}", f"https://{host}", settings.page_url)
    if origin is not None and _site(origin) not in map(_site, own):
        message = f"a page from {origin} may not use this API"
        raise ApiError(
            ErrorCode.WRONG_SITE, message, "if that is your proxy, put it in `web.url` in cluster.yaml"
        )


def _own_names(settings: Web) -> set[str]:
    machine = socket.gethostname()
    short = machine.partition(".")[0]
    names = ("localhost", machine, short, f"{short}.local", split_address(settings.listen)[0])
    return {name.lower() for name in (*names, URL(settings.page_url).raw_host) if name}


def _is_numeric(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _site(text: str) -> tuple[str, str | None, int | None]:
    url = _url(text)
    return url.scheme, url.raw_host, url.port


def _url(text: str) -> URL:
    try:
        return URL(text)
    except ValueError:
        return URL()

"""`web:` in `cluster.yaml`."""

import os
from typing import Annotated

from pydantic import AfterValidator
from yarl import URL

from sparkctl.address import split_address, url_of
from sparkctl.config.gateway import Listen
from sparkctl.config.values import Settings, Word

EVERY_ADDRESS = ("0.0.0.0", "::")


def _page_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host or url.user or url.query_string or url.fragment:
        raise ValueError(f'expected an address such as https://spark-a.example.ts.net, not "{text}"')
    return text


class Web(Settings):
    listen: Listen = "127.0.0.1:4100"
    """HOST:PORT on the controller, for the page and the API. A port alone is on loopback. Every request needs a
    token."""
    url: Annotated[Word, AfterValidator(_page_url)] | None = None
    """Where a browser finds the page, if that is through a proxy or by another name. Links and notifications use
    it. The default follows from `listen`."""

    @property
    def page_url(self) -> str:
        """It ends with a slash."""
        host, port = split_address(self.listen)
        reachable = f"{os.uname().nodename.partition('.')[0]}.local" if host in EVERY_ADDRESS else host
        return (self.url or url_of(reachable, port)).rstrip("/") + "/"

    def incident_url(self, incident: int) -> str:
        return f"{self.page_url}#/incidents/{incident}"

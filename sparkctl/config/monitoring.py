"""`metrics:` and `notify:` in `cluster.yaml`."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from sparkctl.config.gateway import Listen
from sparkctl.config.values import Settings, as_list

SCHEME = r"[A-Za-z][A-Za-z0-9+.-]{0,31}://"


class Metrics(Settings):
    listen: Listen = "127.0.0.1:9477"
    """HOST:PORT on the controller, where `/metrics` is served without a key. A port alone is on loopback."""


def _url(text: str) -> str:
    """Check a receiver's URL. The error does not quote it, since it may hold a token."""
    if not re.match(rf"{SCHEME}\S", text.strip()):
        raise ValueError("expected an apprise URL such as ntfy://HOST/TOPIC, in straight quotes or none")
    return text.strip()


def show_receiver(url: str) -> str:
    """Show only a URL's scheme, since some services put the token where others have the host."""
    return f"{url.partition('://')[0]}://..."


Notify = Annotated[tuple[Annotated[str, AfterValidator(_url)], ...], BeforeValidator(as_list)]

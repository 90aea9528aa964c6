"""Reads the Hub's address, the owner's token and the proxy from where Hugging Face's own tools find them."""

import os
import urllib.request

from sparkctl.errors import ConfigError
from sparkctl.wire.weights import Hub

DEFAULT_ENDPOINT = "https://huggingface.co"


def read_hub_login() -> Hub:
    """The endpoint is empty if HF_HUB_OFFLINE forbids downloads."""
    if _is_set("HF_HUB_OFFLINE"):
        return Hub("")
    endpoint = (os.environ.get("HF_ENDPOINT") or DEFAULT_ENDPOINT).rstrip("/")
    return Hub(endpoint, None if _is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") else _token(), _proxy_to(endpoint))


def _is_set(name: str) -> bool:
    return os.environ.get(name, "").upper() in ("1", "ON", "YES", "TRUE")


def _token() -> str | None:
    from huggingface_hub import get_token  # it is slow to import, and the daemon seldom needs it

    try:
        return get_token()
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read your token for the Hub: {error}; run `hf auth login`") from error


def _proxy_to(endpoint: str) -> str | None:
    scheme, _, address = endpoint.partition("://")
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return None if not proxy or urllib.request.proxy_bypass(address.partition("/")[0]) else proxy

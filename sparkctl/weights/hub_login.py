"""Reads the Hub's address and the owner's token from where Hugging Face's own tools keep them."""

import os

from sparkctl.errors import ConfigError
from sparkctl.wire.weights import Hub

DEFAULT_ENDPOINT = "https://huggingface.co"


def read_hub_login() -> Hub:
    """The endpoint is empty if HF_HUB_OFFLINE forbids downloads."""
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        return Hub("")
    from huggingface_hub import get_token  # it is slow to import, and the daemon seldom needs it

    try:
        return Hub((os.environ.get("HF_ENDPOINT") or DEFAULT_ENDPOINT).rstrip("/"), get_token())
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read your token for the Hub: {error}; run `hf auth login`") from error

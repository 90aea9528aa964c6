"""Hands the daemon the Hub's address, the token and the proxy of the terminal in which the command runs."""

from sparkctl.documents import Document


def hub_fields() -> Document:
    from sparkctl.weights.hub_login import read_hub_login

    hub = read_hub_login()
    return {"hub_endpoint": hub.endpoint, "hub_token": hub.token, "hub_proxy": hub.proxy}

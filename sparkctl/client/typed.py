"""Turns JSON into the API's types, which are loaded only then, so that importing the client is quick."""

from typing import cast

from sparkctl.api.routes import ROUTES, api_type
from sparkctl.documents import Document


def typed(route: str, document: Document) -> object:
    from sparkctl.wire.codec import decode

    return decode(api_type(cast(str, ROUTES[route].reply)), document)

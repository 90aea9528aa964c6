"""Holds replies to the OpenAPI document, and also refuses a key that the document does not name."""

import functools

from jsonschema import Draft202012Validator

from sparkctl.api.routes import PREFIX, ROUTES
from sparkctl.daemon.http.openapi import build_document


@functools.cache
def _validator(name):
    document, route = build_document(), ROUTES[name]
    closed = {
        title: schema | {"additionalProperties": False} if "properties" in schema else schema
        for title, schema in document["components"]["schemas"].items()
    }
    responses = document["paths"][PREFIX + route.path][route.method.lower()]["responses"]
    [content] = next(iter(responses.values()))["content"].values()
    return Draft202012Validator(content["schema"] | {"components": {"schemas": closed}})


def mismatches(route, reply):
    def leaves(error):
        return [leaf for inner in error.context for leaf in leaves(inner)] or [error]

    errors = (leaf for error in _validator(route).iter_errors(reply) for leaf in leaves(error))
    return [f"{route}: {error.json_path}: {error.message[:200]}" for error in errors]

"""Makes the OpenAPI document from the table of routes and the API's types."""

import asyncio
import functools
import inspect
import types
from dataclasses import dataclass
from typing import Any

import pydantic

import sparkctl
from sparkctl.api.routes import PREFIX, ROUTES, Route, api_type
from sparkctl.api.tcp import KEYS_OVER_TCP, scope_of
from sparkctl.daemon.assembly import Daemon
from sparkctl.daemon.http.route import Handler
from sparkctl.documents import Document
from sparkctl.wire.codec import key_of

SCHEMAS = "#/components/schemas/"
DESCRIPTION = """
    The API of sparkctl's daemon, on the Unix socket `daemon.sock` in its state folder.
    With `web:` in cluster.yaml it is on TCP too, where each request needs `Authorization: Bearer TOKEN`.
    A later release may add routes, keys and values of an enumeration, so a client ignores what it does not know.
    A stream has one JSON value on each line, and spaces as heartbeats. If it fails, its last line has only `error`.
"""


@dataclass(frozen=True)
class Error:
    code: str
    message: str
    remedy: str
    traceback: str | None = None
    """Only with the code `internal`."""


async def openapi(daemon: Daemon) -> Document:
    return await asyncio.to_thread(build_document)  # it reads the types' source, for their descriptions


@functools.cache
def build_document() -> Document:
    names = dict.fromkeys(name for route in ROUTES.values() for name in (route.request, route.reply) if name)
    config = pydantic.ConfigDict(alias_generator=key_of, use_attribute_docstrings=True)
    every_type: Any = types.GenericAlias(tuple, (Error, *map(api_type, names)))
    whole = pydantic.TypeAdapter(every_type, config=config).json_schema(ref_template=SCHEMAS + "{model}")
    error, *others = whole["prefixItems"]
    schemas, components = dict(zip(names, others, strict=True)), whole["$defs"]
    paths: Document = {}
    for name, route in ROUTES.items():
        request = components[schemas[route.request]["$ref"].removeprefix(SCHEMAS)] if route.request else None
        reply = schemas[route.reply] if route.reply else {"type": "object"}
        keys = request["properties"] if request and name in KEYS_OVER_TCP else ()
        closed = [key for key in keys if key not in KEYS_OVER_TCP[name]]
        paths.setdefault(PREFIX + route.path, {})[route.method.lower()] = {
            "operationId": name,
            "summary": route.summary,
            "x-scope": scope_of(name),
            **({"x-socket-only-keys": closed} if closed else {}),
            **(_request(route, request) if request else {}),
            "responses": {
                str(route.status): _response("The reply.", reply, is_stream=route.is_stream),
                "default": _response("The request failed.", error),
            },
        }
    info = {
        "title": "sparkctl",
        "version": sparkctl.__version__,
        "description": inspect.cleandoc(DESCRIPTION),
    }
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": components}}


def _request(route: Route, schema: Document) -> Document:
    keys, required = schema["properties"], schema.get("required", [])
    in_path = [key for key in keys if f"{{{key}}}" in route.path]
    rest = {key: keys[key] for key in keys if key not in in_path}
    parameters = [{"name": key, "in": "path", "required": True, "schema": keys[key]} for key in in_path]
    if route.method == "GET":
        query = [
            {"name": key, "in": "query", "required": key in required, "schema": rest[key]} for key in rest
        ]
        return {"parameters": parameters + query}
    needed = [key for key in required if key in rest]
    body = schema | {"properties": rest, "required": needed, "additionalProperties": False}
    content = {"application/json": {"schema": body}}
    return {"parameters": parameters, "requestBody": {"required": bool(needed), "content": content}}


def _response(description: str, schema: Document, *, is_stream: bool = False) -> Document:
    if is_stream:
        return {
            "description": "Each line of the stream.",
            "content": {"application/jsonl": {"schema": schema}},
        }
    return {"description": description, "content": {"application/json": {"schema": schema}}}


HANDLERS: dict[str, Handler] = {"openapi": openapi}

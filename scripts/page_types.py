"""Prints the API's types for TypeScript, against which `make lint` checks the web page."""

import json

from sparkctl.api.routes import PREFIX, Scope
from sparkctl.daemon.http.openapi import SCHEMAS, build_document

PLAIN = {"integer": "number", "number": "number", "string": "string", "boolean": "boolean", "null": "null"}


def type_of(schema):
    if "$ref" in schema:
        return schema["$ref"].removeprefix(SCHEMAS)
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(type_of, schema["anyOf"]))
    if "properties" in schema:  # the daemon sends a key that has a default too
        return (
            "{"
            + "; ".join(f"{json.dumps(key)}: {type_of(one)}" for key, one in schema["properties"].items())
            + "}"
        )
    if schema.get("type") == "array":
        return f"({type_of(schema.get('items', {}))})[]"
    if schema.get("type") == "object":
        values = schema.get("additionalProperties")
        return f"Record<string, {type_of(values) if isinstance(values, dict) else 'any'}>"
    return PLAIN.get(schema.get("type"), "any")


def route_type(route):
    keys = {one["name"]: one["schema"] for one in route.get("parameters", ())}
    if body := route.get("requestBody"):
        keys |= body["content"]["application/json"]["schema"]["properties"]
    open_keys = {key: keys[key] for key in keys if key not in route.get("x-socket-only-keys", ())}
    [reply] = next(iter(route["responses"].values()))["content"].values()
    return f"{{request: Partial<{type_of({'properties': open_keys})}>; reply: {type_of(reply['schema'])}}}"


def main():
    document = build_document()
    print('declare const uPlot: typeof import("uplot");\ndeclare namespace Api {')
    for name, schema in document["components"]["schemas"].items():
        print(f"  type {name} = {type_of(schema)};")
    print("  interface Routes {")
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            if route["x-scope"] != Scope.SOCKET_ONLY:
                print(f'    "{method.upper()} {path.removeprefix(PREFIX)}": {route_type(route)};')
    print("  }\n}")


if __name__ == "__main__":
    main()

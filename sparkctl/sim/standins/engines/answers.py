"""What the simulated model says. It can multiply, tell a plain picture's colour, call a tool and fill a schema."""

import base64
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..state import Json
from .traits import Traits

LONG_ANSWER = 1000
THOUGHT = "Let me think about that."


class Answer(NamedTuple):
    text: str
    tool: str | None = None
    """The function that it calls, with `text` as the arguments."""


def answer_to(request: Json, traits: Traits, products: Iterator[int], otherwise: str) -> Answer:
    """`products` numbers the multiplications that were asked for."""
    last = (request.get("messages") or [{"content": request.get("prompt")}])[-1]
    parts = last.get("content") if isinstance(last.get("content"), list) else []
    asked = " ".join(part.get("text", "") for part in parts) or str(last.get("content"))
    pictures = [part["image_url"]["url"] for part in parts if part.get("type") == "image_url"]
    schema = (request.get("response_format") or {}).get("json_schema")
    if traits.repeats:
        return Answer(f" {traits.repeats}" * LONG_ANSWER)
    if last.get("role") == "tool":
        return Answer(f"The tool said: {asked}")
    if request.get("tools") and not traits.ignores_tools:
        function = request["tools"][0]["function"]
        return Answer(json.dumps(_example(function.get("parameters", {}))), function["name"])
    if schema and not traits.ignores_schema:
        return Answer(json.dumps(_example(schema["schema"])))
    if pictures and not traits.blind:
        return Answer(f"It is {_colour_of(pictures[0])}.")
    if factors := re.search(r"(\d{1,9}) times (\d{1,9})", asked):
        slip = traits.wrong_every and next(products) % traits.wrong_every == 0
        return Answer(f"{factors[0]} is **{int(factors[1]) * int(factors[2]) + slip}**.")
    if re.search(r"\blong\b", asked):
        return Answer(" ".join(itertools.islice(itertools.cycle(otherwise.split(" ")), LONG_ANSWER)))
    return Answer(otherwise)


def tokens_of(text: str) -> list[str]:
    return re.findall(r" ?[^ ]+| ", text)


def _example(schema: Json) -> Any:
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type", "object") == "object":
        return {name: _example(inner) for name, inner in schema.get("properties", {}).items()}
    plain = {"integer": schema.get("minimum", 1), "number": 1.5, "boolean": True, "array": []}
    return plain.get(schema["type"], "text")


def _colour_of(url: str) -> str:
    """By the first pixel of an RGB PNG."""
    picture = base64.b64decode(url.partition("base64,")[2])
    pixel = zlib.decompressobj().decompress(picture.partition(b"IDAT")[2], 4)[1:]
    return ("red", "green", "blue")[pixel.index(max(pixel))]

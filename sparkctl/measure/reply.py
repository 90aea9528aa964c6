"""A chat completion, put together from one document or from the events of a stream."""

import json
from dataclasses import dataclass, field
from typing import Any

from sparkctl.clock import monotonic

Json = dict[str, Any]
COMPLAINT_KEYS = ("error", "message", "detail")


class WrongAnswer(Exception):
    """The server answered, and not as clients need."""

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message)
        self.remedy = remedy


class NoAnswer(Exception):
    """The server gave no answer, so the check proves nothing either way."""


def excerpt(text: object, length: int = 120) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= length else f"{line[:length]}..."


def complaint_in(body: object) -> str:
    """The message of an error object, in any of the engines' shapes."""
    while isinstance(body, dict) and (inner := [body[key] for key in COMPLAINT_KEYS if body.get(key)]):
        body = inner[0]
    return excerpt(body, 300)


@dataclass
class Reply:
    sent: float = field(default_factory=monotonic)
    arrivals: list[float] = field(default_factory=list)
    """When each piece of text came, reasoning included."""
    model: str | None = None
    text: str = ""
    calls: dict[int, Json] = field(default_factory=dict)
    finish: str | None = None
    tokens: int | None = None
    """From `usage`, since a chunk may hold any number of them."""
    done: bool = False
    prompt_tokens: int | None = None

    def take_event(self, line: bytes) -> None:
        name, _, data = line.strip().partition(b":")
        if name == b"error":  # as llama.cpp writes it
            raise WrongAnswer(f"the stream broke off: {excerpt(data.decode(errors='replace'))}")
        if name == b"data" and data.strip() == b"[DONE]":
            self.done = True
        elif name == b"data" and data:
            self.take(data, "delta")

    def take(self, data: bytes, part: str) -> None:
        """`part` is `message` or `delta`."""
        try:
            document = json.loads(data)
            if document.get("error"):
                raise WrongAnswer(f"the answer broke off: {complaint_in(document)}")
            self.model = document.get("model") or self.model
            if (tokens := (document.get("usage") or {}).get("completion_tokens")) is not None:
                self.tokens = int(tokens)
                self.prompt_tokens = int(document["usage"].get("prompt_tokens") or 0) or None
            for choice in (document.get("choices") or ())[:1]:
                self.finish = choice.get("finish_reason") or self.finish
                self._add(choice.get(part) or {})
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError, OverflowError):
            said = excerpt(data.decode(errors="replace"))
            raise WrongAnswer(f"the answer is not a chat completion: {said}") from None

    def _add(self, message: Json) -> None:
        if any(message.get(name) for name in ("content", "reasoning", "reasoning_content", "tool_calls")):
            self.arrivals.append(monotonic())
        self.text += message.get("content") or ""
        for position, piece in enumerate(message.get("tool_calls") or ()):
            empty = {"id": None, "type": "function", "function": {"name": "", "arguments": ""}}
            call = self.calls.setdefault(piece.get("index", position), empty)
            call["id"] = piece.get("id") or call["id"]
            for name in ("name", "arguments"):
                call["function"][name] += (piece.get("function") or {}).get(name) or ""

    @property
    def visible(self) -> str:
        """Return the text without the reasoning that an engine with no reasoning parser leaves in it."""
        return self.text.rpartition("</think>")[2].strip()

"""Gives a reply the name that the client asked by, and reasoning under both of its names."""

import json
import re
from typing import Any

from sparkctl.gateway.apis import Api
from sparkctl.gateway.fields import Fields, dump
from sparkctl.gateway.rewrite import name_reasoning_twice, objects_in
from sparkctl.gateway.table import Rules

_DATA = re.compile(rb"^(data: ?)(\{[^\r\n]*)", re.MULTILINE)
_EVENT_ENDS = (b"\n\n", b"\n\r\n")
_HOLDERS = {Api.RESPONSES: "response", Api.MESSAGES: "message"}
"""The object in an event that has the model's name, where the event itself has not."""


class Replies:
    def __init__(self, api: Api, rules: Rules, name: str) -> None:
        self._name, self._holder = name, _HOLDERS.get(api)
        self._reasons = api is Api.CHAT and rules.both_reasoning_names
        self._unfinished = bytearray()
        """The start of an event, which no client could use yet."""

    def whole(self, data: bytes) -> bytes:
        try:
            body = Fields.parse(data)
            if body.raw("model"):
                body["model"] = self._name
            if self._reasons and b'"reasoning' in body.raw("choices"):
                choices = body.get("choices")
                if _name_reasoning(choices, "message"):
                    body["choices"] = choices
        except (ValueError, RecursionError):  # engines in Python write a logprob as -Infinity
            return self._rewritten(data, None, "message")
        return bytes(body)

    def events(self, chunk: bytes) -> bytes:
        """Return the events that this chunk of a stream completes."""
        if self._unfinished or not chunk.endswith(_EVENT_ENDS):
            start = max(0, len(self._unfinished) - 2)
            self._unfinished += chunk
            ends = ((self._unfinished.rfind(end, start), len(end)) for end in _EVENT_ENDS)
            length = max((found + size for found, size in ends if found >= 0), default=0)
            chunk = bytes(self._unfinished[:length])
            del self._unfinished[:length]
        return _DATA.sub(self._event, chunk)

    def rest(self) -> bytes:
        return _DATA.sub(self._event, bytes(self._unfinished))

    def _event(self, line: re.Match[bytes]) -> bytes:
        return line[1] + self._rewritten(line[2], self._holder, "delta")

    def _rewritten(self, data: bytes, holder_name: str | None, part: str) -> bytes:
        reasons = self._reasons and b'"reasoning' in data
        if not reasons and b'"model"' not in data:
            return data
        try:
            reply = {**json.loads(data.decode())}
        except (ValueError, TypeError, RecursionError):
            return data
        holder = reply.get(holder_name) if holder_name else reply
        if isinstance(holder, dict) and "model" in holder:
            holder["model"] = self._name
        if reasons:
            _name_reasoning(reply.get("choices"), part)
        return dump(reply)


def _name_reasoning(choices: Any, part: str) -> bool:
    return bool(sum(map(name_reasoning_twice, objects_in([one.get(part) for one in objects_in(choices)]))))

"""One completion, in the shapes of the OpenAI API: whole, or as the chunks of a stream."""

import os
import time
from collections.abc import Generator, Iterable

from ..state import Json
from .answers import Answer, tokens_of


class Completion:
    def __init__(self, model: str, answer: Answer, thought: tuple[str, str], limit: int, chat: bool) -> None:
        """`thought` is the field for reasoning text, and that text."""
        self.head = {"id": f"cmpl-{os.urandom(8).hex()}", "created": int(time.time()), "model": model}
        self.tool, self.chat = answer.tool, chat
        whole = [
            (field, token) for field, text in (thought, ("content", answer.text)) for token in tokens_of(text)
        ]
        self.tokens = whole[:limit]
        self.finish = "length" if len(whole) > limit else "tool_calls" if self.tool else "stop"

    def whole(self, usage: Json) -> Json:
        message = {"content": None if self.tool else "", **self._message(self.tokens, first=True)}
        return self._document("chat.completion", "message", message, self.finish) | {"usage": usage}

    def chunks(self, steps: Iterable[slice], usage: Json | None) -> Generator[Json, None, None]:
        for step in steps:
            delta = self._message(self.tokens[step], first=self._begins_content(step))
            yield self._document("chat.completion.chunk", "delta", delta, None)
        last = self._document("chat.completion.chunk", "delta", {"content": ""}, self.finish)
        yield last
        if usage:
            yield last | {"choices": [], "usage": usage}

    def _begins_content(self, step: slice) -> bool:
        return not step.start or self.tokens[step.start - 1][0] != "content"

    def _message(self, tokens: list[tuple[str, str]], first: bool) -> Json:
        message: Json = {}
        for field, token in tokens:
            message[field] = message.get(field, "") + token
        if self.tool and "content" in message:
            call: Json = {"index": 0, "function": {"arguments": message.pop("content")}}
            if first:
                call |= {"id": f"call-{self.head['id']}", "type": "function"}
                call["function"]["name"] = self.tool
            message["tool_calls"] = [call]
        return message

    def _document(self, kind: str, field: str, message: Json, reason: str | None) -> Json:
        content = {field: {"role": "assistant", **message}} if self.chat else {"text": message["content"]}
        choice = {"index": 0, **content, "finish_reason": reason}
        return {**self.head, "object": kind if self.chat else "text_completion", "choices": [choice]}

"""Anthropic's Messages API and OpenAI's Responses API, for text only, as translations of a chat completion."""

import json
from collections.abc import Callable, Iterator

from ..state import Json
from .api import error
from .server import Reply

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"


def answer(path: str, body: bytes, chat: Callable[[bytes], Reply]) -> Reply:
    try:
        request = json.loads(body)
        messages = request["messages" if path == MESSAGES else "input"]
        limit = request.get("max_tokens") or request.get("max_output_tokens")
    except (ValueError, LookupError, TypeError) as problem:
        return error(400, f"invalid request: {problem}")
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    reply = chat(
        json.dumps({"model": request.get("model"), "messages": messages, "max_tokens": limit}).encode()
    )
    if reply.status != 200 or not isinstance(reply.body, dict):
        return reply
    choice, usage = reply.body["choices"][0], reply.body["usage"]
    head = {
        "id": reply.body["id"],
        "model": reply.body["model"],
        "usage": {"input_tokens": usage["prompt_tokens"], "output_tokens": usage["completion_tokens"]},
    }
    shape = _message if path == MESSAGES else _response
    whole, events = shape(head, choice["message"]["content"], choice["finish_reason"] == "length")
    return Reply(200, events if request.get("stream") else whole)


def _message(head: Json, text: str, cut_short: bool) -> tuple[Json, Iterator[Json]]:
    start, stop = {**head, "type": "message", "role": "assistant"}, "max_tokens" if cut_short else "end_turn"
    events: list[Json] = [
        {"type": "message_start", "message": {**start, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": head["usage"]},
        {"type": "message_stop"},
    ]
    return {**start, "content": [{"type": "text", "text": text}], "stop_reason": stop}, iter(events)


def _response(head: Json, text: str, cut_short: bool) -> tuple[Json, Iterator[Json]]:
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    whole = {
        **head,
        "object": "response",
        "status": "incomplete" if cut_short else "completed",
        "output": [said],
    }
    events: list[Json] = [
        {"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}},
        {"type": "response.output_text.delta", "delta": text},
        {"type": "response.completed", "response": whole},
    ]
    return whole, iter(events)

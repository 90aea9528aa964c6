"""Notes what an answer says of its tokens, and what a request asked of the model. No text of either is kept."""

import json
import math
import re
import time
from typing import Any

from sparkctl.gateway.fields import Fields
from sparkctl.store.history.requests import RequestRecord

SAMPLING = (
    *(
        "temperature",
        "top_p",
        "top_k",
        "min_p",
        "presence_penalty",
        "frequency_penalty",
        "repetition_penalty",
    ),
    *("seed", "max_tokens", "max_completion_tokens", "max_output_tokens"),
)
EFFORT_HOLDERS = ("chat_template_kwargs", "reasoning", "output_config")
MAX_NUMBER_LENGTH = 32
MAX_HOLDER_BYTES = 4096
_EFFORT = re.compile(r"[\w.-]{1,16}")
# Quotes in a model's own words are escaped, so its text can match none of these.
_TOKEN = re.compile(
    rb'"(?:content|text|reasoning|reasoning_content|thinking|delta|arguments|partial_json)": ?"[^"]|"tool_calls": ?\[\{'
)
_COUNTS = re.compile(rb'"(?:usage|timings)": ?\{')
_FAILURE = re.compile(
    rb'^(?:event: ?(?:error|response\.failed)\s|data: ?\{"(?:error": ?[{"]|object": ?"error"))', re.MULTILINE
)


def note_request(record: RequestRecord, body: Fields) -> None:
    sampling = ((name, body.get(name)) for name in SAMPLING if 0 < _length(body, name) <= MAX_NUMBER_LENGTH)
    record.sampling = {name: value for name, value in sampling if _is_number(value)}
    holders = (body.get(name) for name in EFFORT_HOLDERS if 0 < _length(body, name) <= MAX_HOLDER_BYTES)
    efforts = [one.get("reasoning_effort", one.get("effort")) for one in holders if isinstance(one, dict)]
    if 0 < _length(body, "reasoning_effort") <= MAX_NUMBER_LENGTH:
        efforts.append(body.get("reasoning_effort"))
    record.effort = next(
        (str(one) for one in efforts if one is not None and _EFFORT.fullmatch(str(one))), None
    )


def note_events(record: RequestRecord, began: float, events: bytes) -> None:
    if record.first_token_seconds is None and _TOKEN.search(events):
        record.first_token_seconds = round(time.monotonic() - began, 3)
    if (b"error" in events or b"failed" in events) and _FAILURE.search(events):
        record.status, record.error = 502, "upstream_error"
    if _COUNTS.search(events):
        for line in events.splitlines():
            if line.startswith(b"data:"):
                note_answer(record, line[5:])


def note_answer(record: RequestRecord, data: bytes) -> None:
    """Note the answer's tokens by the server's own count. A stream's chunks undercount with speculative decoding."""
    for found in _COUNTS.finditer(data):
        try:
            counts, _ = json.JSONDecoder().raw_decode(
                data[found.end() - 1 :][:MAX_HOLDER_BYTES].decode("latin-1")
            )
        except (ValueError, RecursionError):
            continue
        # llama.cpp's `prompt_n` leaves out what came from its cache, as Anthropic's `input_tokens` does.
        prompt = _count(counts, "prompt_tokens", "input_tokens", "prompt_n")
        if prompt is not None:
            cached = _count(counts, "cache_read_input_tokens", "cache_n") or 0
            record.prompt_tokens = max(record.prompt_tokens or 0, prompt + cached)
        if (made := _count(counts, "completion_tokens", "output_tokens", "predicted_n")) is not None:
            record.completion_tokens = max(record.completion_tokens or 0, made)


def _count(counts: dict[str, Any], *names: str) -> int | None:
    return next(
        (count for name in names if type(count := counts.get(name)) is int and 0 <= count < 2**40), None
    )


def _length(body: Fields, name: str) -> int:
    return len(body.values.get(name, b""))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)

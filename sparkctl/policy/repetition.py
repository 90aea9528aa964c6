"""Whether a build emits one token over and over.

A weak model also loops, but not on every prompt, so one answer that loops is only a reason to ask further.
"""

import json
from typing import NamedTuple

from sparkctl.policy.routes import CHAT, COMPLETIONS, document_in
from sparkctl.wire.requests import HttpReply

TOKENS = 16
MAX_TOKEN_LENGTH = 40
# The first few tokens may be sound: they can come from the template, or from before the CUDA graphs take over.
REPEATS_AT_THE_END = 8
REPEATS_THROUGHOUT = 4


class Trial(NamedTuple):
    route: str
    prompt: str
    temperature: int


_COUNTING = Trial(COMPLETIONS, "1, 2, 3, 4, 5, 6, 7,", 0)
FIRST = {CHAT: Trial(CHAT, "Count from 1 to 20.", 0), COMPLETIONS: _COUNTING}
PLAIN = (_COUNTING, Trial(COMPLETIONS, "The days of the week are Monday, Tuesday,", 0))
"""Even the smallest model goes on with these without a loop."""
SAMPLED = (Trial(CHAT, "Name three colours.", 1), Trial(CHAT, "What is a river?", 1))
"""For a server that only chats, or is broken only there. Chance takes a working model out of a loop of words."""


class Said(NamedTuple):
    text: str
    """Its reasoning, then its answer."""
    was_cut_off: bool = False


def said_in(reply: HttpReply) -> Said | None:
    try:
        document = document_in(reply) if reply.status == 200 else None
        choice = document["choices"][0]  # type: ignore[index]
        message = choice.get("message") or {"content": choice.get("text")}
        parts = (message.get("reasoning") or message.get("reasoning_content"), message.get("content"))
        spent = (document.get("usage") or {}).get("completion_tokens") or 0  # type: ignore[union-attr]
        return Said("".join(part for part in parts if isinstance(part, str)), spent >= TOKENS)
    except (LookupError, TypeError, AttributeError):
        return None


def repeated_token(said: Said) -> str | None:
    """Return the token that the answer repeats. A special token is counted but never shown, and comes as ""."""
    text = said.text[-TOKENS * MAX_TOKEN_LENGTH :]
    if not text:
        return "" if said.was_cut_off else None
    for size in range(1, MAX_TOKEN_LENGTH + 1):
        run = _run_at_the_end(text, size)
        if run >= size * REPEATS_AT_THE_END and 2 * run >= len(text):
            return text[-size:]
        if run == len(text) and run + 1 >= size * REPEATS_THROUGHOUT and run >= REPEATS_THROUGHOUT:
            return text[-size:]
    return None


def _run_at_the_end(text: str, period: int) -> int:
    start = len(text) - period
    while start > 0 and text[start - 1] == text[start - 1 + period]:
        start -= 1
    return len(text) - max(start, 0)


def is_doubled(text: str) -> bool:
    """Whether the two tokens of an idle probe were the same, which makes a longer question worth its cost."""
    bare = "".join(text.split())
    return bool(bare) and bare in (bare + bare)[1:-1]


def verdict(token: str) -> str:
    shown = json.dumps(token, ensure_ascii=False) if token else "one that prints nothing"
    return f"it emits one token over and over ({shown}), whatever it is asked"

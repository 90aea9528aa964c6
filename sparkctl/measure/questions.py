"""The owner's exact-answer questions."""

import asyncio
import collections
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

from sparkctl.config.expect import Question
from sparkctl.measure.client import Client, user
from sparkctl.measure.reply import Reply, WrongAnswer, excerpt
from sparkctl.tasks import together

AT_ONCE = 8
NUMBER = re.compile(r"(?:(?<!\w)-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_DECORATION = re.compile(r"\\(?:boxed|text|textbf|mathrm)\b|\\[()\[\]]|[*`${}]|^[#>]+ ", re.MULTILINE)
_AROUND = " .!\"'_\u3002"
_TYPESET = str.maketrans("\u2212\u2013\u2011\u201c\u201d\u2018\u2019\uff1a", "---\"\"'':")
_BARE_POINT = re.compile(r"(?<![\w.)])\.(?=\d)")


def final_answer(text: str, expected: str) -> str:
    """Return the last number if a number is expected, and otherwise the last line."""
    plain = _undecorated(text)
    if NUMBER.fullmatch(_plain(expected)):
        return str((NUMBER.findall(plain) or [""])[-1])
    return next((said for line in reversed(plain.splitlines()) if (said := _plain(line))), "")


def is_right(text: str, expected: str) -> bool:
    said, expected = final_answer(text, expected), _plain(expected)
    if NUMBER.fullmatch(expected):
        return bool(said) and Decimal(said.replace(",", "")) == Decimal(expected.replace(",", ""))
    lead_in = rf"(.*(:|=|\b(is|are|was|were)\b)[{_AROUND}]*)?"
    return re.fullmatch(lead_in + re.escape(expected), said, re.IGNORECASE) is not None


def _plain(text: str) -> str:
    return " ".join(_undecorated(text).split()).strip(_AROUND)


def _undecorated(text: str) -> str:
    """Remove typesetting, which the owner's editor and the model may each add in their own way."""
    typed = unicodedata.normalize("NFC", text).translate(_TYPESET)
    return _BARE_POINT.sub("0.", _DECORATION.sub("", typed))


async def ask(
    client: Client, question: Question, effort: str | None, on_score: Callable[[int], None] = lambda _: None
) -> str:
    """`on_score` is told how many of the replies were right."""
    places = asyncio.Semaphore(AT_ONCE)

    async def once() -> Reply:
        async with places:
            limit = question.max_tokens
            return await client.stream(user(question.ask), reasoning_effort=effort, max_tokens=limit)

    replies = await together(once() for _ in range(question.repeat))
    misses = collections.Counter(filter(None, (_miss(reply, question.answer) for reply in replies)))
    right, tokens = len(replies) - misses.total(), [reply.tokens for reply in replies if reply.tokens]
    on_score(right)
    score = f"{right} of {len(replies)} right ({question.needed} needed)"
    score += f", in {sum(tokens) // len(tokens):,} tokens on average" if tokens else ""
    if misses:
        listed = (said + (f" ({count} times)" if count > 1 else "") for said, count in misses.most_common(5))
        score += f'; instead of "{question.answer}": {", ".join(listed)}'
    if right < question.needed:
        raise WrongAnswer(score)
    return score


def _miss(reply: Reply, expected: str) -> str | None:
    if reply.finish != "stop":
        return "cut off"
    if is_right(reply.visible, expected):
        return None
    return f'"{excerpt(final_answer(reply.visible, expected) or reply.visible, 40)}"'

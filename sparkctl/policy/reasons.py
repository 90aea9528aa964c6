"""Sentences that say what is wrong, each with a cause by which its next step is chosen."""

from enum import StrEnum, auto
from typing import Self


class Cause(StrEnum):
    NODE_UNREACHABLE = auto()
    PROBE_UNANSWERED = auto()
    MISSED_TEST = auto()
    FLAW = auto()
    KV_TOKENS = auto()
    STUCK_CLOCK = auto()
    GATEWAY_SILENT = auto()


class Reason(str):
    """A sentence that carries its cause, so that no code has to match its words."""

    cause: Cause | None
    node: str | None

    def __new__(cls, text: str, cause: Cause | None = None, node: str | None = None) -> Self:
        reason = super().__new__(cls, text)
        reason.cause, reason.node = cause, node
        return reason


def has_cause(text: str, cause: Cause, node: str | None = None) -> bool:
    return isinstance(text, Reason) and text.cause is cause and node in (None, text.node)

"""Derived flags and variables, each with its reason, and how to find one among the user's arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Flag:
    names: tuple[str, ...]
    """The spelling to use, then the others by which the user may set it. None for a positional."""
    value: str | None
    why: str
    joined: bool = False

    @property
    def words(self) -> list[str]:
        words = [*self.names[:1], *([] if self.value is None else [self.value])]
        return ["=".join(words)] if self.joined else words


@dataclass(frozen=True)
class Variable:
    name: str
    value: str
    why: str


def flag(names: str, value: object, why: str, *, joined: bool = False) -> Flag:
    return Flag(tuple(names.split()), None if value is None else str(value), why, joined)


def find(args: Sequence[Any], *names: str) -> str | None:
    """The last value given for a flag: "" for one with no value, None if it is absent."""
    found = None
    for word, following in zip(args, [*args[1:], ""], strict=False):
        if not isinstance(word, str) or not word.startswith("-"):
            continue
        name, equals, value = word.partition("=")
        # vLLM and llama.cpp take underscores for dashes.
        if name.replace("_", "-") in names:
            is_value = isinstance(following, str) and not following.startswith("--")
            found = value if equals else following if is_value else ""
    return found


def without(args: Sequence[Any], names: Sequence[str]) -> tuple[Any, ...]:
    """`args` less these flags and their values."""
    kept, words = [], iter(args)
    for word in words:
        if not isinstance(word, str) or word.partition("=")[0] not in names:
            kept.append(word)
        elif "=" not in word:
            next(words, None)
    return tuple(kept)

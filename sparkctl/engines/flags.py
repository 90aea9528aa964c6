"""Derived flags and variables, each with its reason, and how to find one among the user's arguments."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sparkctl.engines.sources import Source

SHORTEST = 4
"""The length of the shortest abbreviation that is looked for, as in SGLang's `--tp`."""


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


@dataclass(frozen=True)
class Option:
    """One flag of an engine, by all of its names."""

    names: tuple[str, ...]
    """The first is the one that sparkctl writes."""
    source: Source
    abbreviates: bool = False
    """Python's parser also takes the start of a long name."""
    others: tuple[str, ...] = ()
    """Starts of its names that are flags of their own, in some version."""

    @property
    def name(self) -> str:
        return self.names[0]

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        """An abbreviation that fits two flags is among them, since the engine would refuse it anyway."""
        long = [name for name in self.names if self.abbreviates and name.startswith("--")]
        starts = (name[:length] for name in long for length in range(SHORTEST, len(name)))
        return tuple(dict.fromkeys((*self.names, *(start for start in starts if start not in self.others))))

    def given(self, args: Sequence[Any]) -> str | None:
        """Its last value: "" if it has none, None if it is absent."""
        return find(args, *self.spellings)

    def set(self, value: object, why: str, *, joined: bool = False) -> Flag:
        return Flag(self.spellings, None if value is None else str(value), why, joined)


def positional(value: str, why: str) -> Flag:
    return Flag((), value, why)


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


def rough_words(script: str) -> list[str]:
    """Split a script well enough to find a flag and its value in it."""
    code = re.sub(r"(?<!\S)#.*", "", script)
    return re.sub(r"""["';]|\\\n""", " ", re.sub(r"""=["']""", "=", code)).split()

"""Errors that a user may see, each with its exit code."""

from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    REFUSED = 3
    REVERTED = 4
    DETACHED = 130


class SparkctlError(Exception):
    """The message is for the user, and names the action, the cause and the next step."""

    exit = Exit.FAILED


class ConfigError(SparkctlError):
    exit = Exit.USAGE


class Refused(SparkctlError):
    """Nothing was changed."""

    exit = Exit.REFUSED


def suggest(word: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, else all of them."""
    import difflib  # only errors pay for it

    names = {name.lower(): name for name in valid}
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f'did you mean "{names[nearest[0]]}"?'
    return f"choose from: {', '.join(sorted(names.values()))}" if names else "there is none to choose from"


def no_such_node(name: str, known: Iterable[str]) -> str:
    return f'there is no node "{name}"; {suggest(name, known)}'

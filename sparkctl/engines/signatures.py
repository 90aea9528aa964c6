"""A signature is a log line that explains a failed start, with what can be done about it."""

import shlex
from dataclasses import dataclass
from enum import Enum

from sparkctl.engines.sources import Source


class Cure(Enum):
    """What is done before the next attempt."""

    RETRY = "starting every rank again"
    GIDS = "reading the GID tables again"
    PING = "pinging each rail at its full MTU"
    CACHES = "dropping the page cache again"
    MEMORY = "waiting for the memory and dropping the page cache"
    LEFTOVERS = "clearing leftover ranks"
    KERNELS = "starting again with an empty kernel cache"


@dataclass(frozen=True)
class Signature:
    name: str
    pattern: str
    cause: str
    cure: Cure | None
    """None where no retry can help."""
    advice: str
    sources: tuple[Source, ...] = ()
    once: bool = False
    at_once: bool = False
    """True if the launch must be failed at once, because the engine would carry on after this line."""


READ_THE_LOGS = "read every rank's log with `sparkctl logs`"


def for_profile(advice: str, profile: str) -> str:
    """Put a profile's name into the commands in a signature's advice."""
    return advice.replace(" PROFILE", f" {shlex.quote(profile)}")


def race(name: str, pattern: str, cause: str, *sources: Source, once: bool = False) -> Signature:
    return Signature(name, pattern, cause, Cure.RETRY, READ_THE_LOGS, sources, once)


def curable(
    name: str, pattern: str, cause: str, cure: Cure, advice: str, *sources: Source, once: bool = False
) -> Signature:
    return Signature(name, pattern, cause, cure, advice, sources, once)


def fatal(name: str, pattern: str, cause: str, advice: str, *sources: Source) -> Signature:
    return Signature(name, pattern, cause, None, advice, sources)

"""What the end of a serving rank's log says: that it failed by itself, or only because another rank had."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from sparkctl.engines.logs import common, lines, log_format
from sparkctl.engines.logs.reader import LogReader

# A server that has logged this many ordinary lines in a row has outlived the errors before them.
OUTLIVED_AFTER = 12
MAX_SAID = 200
# A rank prints these when a peer has gone, and the first three also when only the way to it has.
ON_A_RAIL = ("rail-loss", "rail-timeout", "roce-link")
OF_A_PEER = (*ON_A_RAIL, "nccl", "gloo", "store-lost", "flare-peer")
# vllm/v1/executor/multiproc_executor.py of 0.36.0, as in `common.KILLED`.
_CHILD_DIED = re.compile(r" died unexpectedly(?: \(exit code: (-?\d+)\))?")


class Words(Enum):
    NONE = auto()
    CHILD_KILLED = auto()
    CHILD_ENDED = auto()
    OWN_ERROR = auto()
    LOST_PEER = auto()
    LOST_RAIL = auto()


class LastWords(NamedTuple):
    kind: Words
    said: str = ""
    quote: tuple[str, ...] = ()
    advice: str | None = None


def last_words(engine: str, log: Sequence[str]) -> LastWords:
    reader, recent = LogReader(log_format(engine)), _since_it_was_well(log)
    for line in recent:
        reader.feed(line)
    matches = [match for match in reader.matches.values() if not match.is_warning]
    for match in matches:
        if match.signature is common.KILLED:
            return LastWords(Words.CHILD_KILLED, _short(match.line), match.quote)
    for match in matches:
        if match.signature.name not in OF_A_PEER:
            return LastWords(Words.OWN_ERROR, match.signature.cause, match.quote, match.signature.advice)
    for error in reader.errors:
        if not error.is_echo:
            return LastWords(Words.OWN_ERROR, _short(error.summary), tuple(error.quote))
    deaths = [(line, found[1] or "") for line in recent if (found := _CHILD_DIED.search(line))]
    has_lost_a_peer = bool(matches) or any(not error.reports_a_child for error in reader.errors)
    for line, code in deaths:
        if code.startswith("-") or not has_lost_a_peer:
            return LastWords(Words.CHILD_ENDED, _short(line), (line,))
    for match in matches:
        kind = Words.LOST_RAIL if match.signature.name in ON_A_RAIL else Words.LOST_PEER
        return LastWords(kind, _short(match.line), match.quote)
    for error in reader.errors:
        return LastWords(Words.LOST_PEER, _short(error.summary), tuple(error.quote))
    return LastWords(Words.NONE)


def _since_it_was_well(log: Sequence[str]) -> Sequence[str]:
    start = in_a_row = 0
    for number, line in enumerate(log, 1):
        in_a_row = in_a_row + 1 if lines.split(lines.COLOUR.sub("", line)).is_ordinary else 0
        start = number if in_a_row >= OUTLIVED_AFTER else start
    return log[start:]


def _short(line: str) -> str:
    text = lines.split(line).text.strip()
    return text if len(text) <= MAX_SAID else f"{text[:MAX_SAID]}..."

"""Reads one rank's log, a line at a time, and keeps what it has said."""

import collections
import re
from collections.abc import Callable
from typing import NamedTuple

from sparkctl.engines.logs import lines
from sparkctl.engines.logs.exceptions import ErrorFinder, LoggedError
from sparkctl.engines.logs.format import FIRST_PHASE, LogFormat
from sparkctl.engines.signatures import Signature

LAST_LINES = 15
REMEMBERED_LINES = 500
MAX_ERRORS = 20


class Match(NamedTuple):
    signature: Signature
    line: str
    error: LoggedError | None = None
    """The error that the line is a part of."""
    is_warning: bool = False

    @property
    def quote(self) -> tuple[str, ...]:
        return tuple(self.error.quote) if self.error else (self.line,)


class LogReader:
    def __init__(self, known: LogFormat) -> None:
        self.known = known
        self.phase = FIRST_PHASE
        self.fraction: float | None = None
        """How much of the phase is done, by its own progress bar."""
        self.kv_tokens: int | None = None
        self.load_seconds: float | None = None
        self.rails: int | None = None
        self.on_cpu: str | None = None
        """The line in which the engine says that it runs on the CPU."""
        self.matches: dict[str, Match] = {}
        self.errors: list[LoggedError] = []
        """The errors that no signature matches."""
        self.last_lines: collections.deque[str] = collections.deque(maxlen=LAST_LINES)
        self.has_gone_on = False
        """It has printed an ordinary line since the last one that a signature knows."""
        self._finder = ErrorFinder()
        self._recent: collections.OrderedDict[str, None] = collections.OrderedDict()

    def feed(self, line: str) -> bool:
        """Return whether the line is news. One that differs from an earlier one only by a clock is not."""
        line = lines.COLOUR.sub("", line)
        parts, is_new = lines.split(line), self._is_new(line)
        # A line that a timer repeats must not push out what came before the wait.
        if not is_new and lines.without_clocks(self.last_lines[-1]) == lines.without_clocks(line):
            self.last_lines.pop()
        self.last_lines.append(line)
        error = self._finder.feed(parts)
        # A healthy vLLM warns of errors that it might meet, and a traceback shows the code that raises one.
        is_quoting = parts.level == "WARNING" or re.match(r"\s+(raise |logger\.|f?\")", parts.text)
        if not is_quoting and (signature := self.known.signature_of(line)):
            self._note_match(Match(signature, line, error, parts.is_warning))
        elif error and parts.text.rstrip() == error.headline:
            # What is raised after a known error only follows from it.
            if not self.has_erred and len(self.errors) < MAX_ERRORS:
                self.errors.append(error)
        elif not parts.text.startswith("    "):
            self._note_progress(line, parts, is_new)
            self.has_gone_on |= is_new and not error and parts.is_ordinary
        return is_new

    @property
    def has_erred(self) -> bool:
        return any(not match.is_warning for match in self.matches.values())

    @property
    def ends_in_an_error(self) -> bool:
        return self.has_erred and not self.has_gone_on

    def _is_new(self, line: str) -> bool:
        key = lines.without_clocks(line)
        is_new = key not in self._recent
        self._recent[key] = None
        self._recent.move_to_end(key)
        if len(self._recent) > REMEMBERED_LINES:
            self._recent.popitem(last=False)
        return is_new

    def _note_match(self, match: Match) -> None:
        self.matches.setdefault(match.signature.name, match)
        self.has_gone_on = False
        self.errors = [error for error in self.errors if error is not match.error]

    def _note_progress(self, line: str, parts: lines.Parts, is_new: bool) -> None:
        known = self.known
        if (phase := known.phase_begun_by(line)) and phase != self.phase:
            self.phase, self.fraction, self.errors = phase, None, []
            self._forget(lambda match: not match.signature.at_once)
        elif is_new and parts.level == "INFO":
            self._forget(lambda match: match.is_warning and not match.signature.at_once)
        if (fraction := lines.fraction_in(line)) is not None:
            self.fraction = fraction
        if (rails := known.rails_in(line)) is not None:
            self.rails = rails
        if seconds := known.load_seconds_in(line):
            self.load_seconds = (self.load_seconds or 0) + seconds
        self.kv_tokens = known.kv_tokens_in(line) or self.kv_tokens
        self.on_cpu = self.on_cpu or (line if known.says_cpu(line) else None)

    def _forget(self, is_over: Callable[[Match], bool]) -> None:
        """Forget earlier errors. The rank has gone on, so they did not stop it."""
        self.matches = {name: match for name, match in self.matches.items() if not is_over(match)}

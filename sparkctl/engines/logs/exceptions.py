"""Finds the errors in a log whose processes write their tracebacks through one another."""

import re
from dataclasses import dataclass, field

from sparkctl.engines.logs import common, lines

MAX_DETAILS = 8
CHAINS = ("During handling of the above exception", "The above exception was the direct cause")


@dataclass(eq=False)
class LoggedError:
    headline: str
    """Such as `ValueError: ...`, without the line's prefixes."""
    level: str | None
    files: list[str] = field(default_factory=list)
    """Those of its traceback, the innermost last."""
    quote: list[str] = field(default_factory=list)
    """Its innermost frame, its headline, the lines that go on with it, and what it was then raised as."""

    @property
    def summary(self) -> str:
        """Pydantic only counts its errors in the headline, and words the first in the next line."""
        after = self.quote[self.quote.index(self.headline) + 1 :]
        counts = re.search(r"\d validation errors? for ", self.headline)
        return " ".join([self.headline, *(line.strip() for line in after[: 2 if counts else 0])])

    @property
    def reports_a_child(self) -> bool:
        return any(source.text in self.headline for source in common.CHILD_ENDED)

    @property
    def is_echo(self) -> bool:
        """Return True if this error only follows from the end of some other process."""
        return self.reports_a_child or common.FALLOUT.search(self.headline) is not None


@dataclass
class _Process:
    frames: list[str] | None = None
    """The traceback that it is printing."""
    last: LoggedError | None = None
    """The error that its next line may belong to."""
    is_chained: bool = False
    is_caught: bool = False
    """It is printing the traceback of an error that it has survived."""


class ErrorFinder:
    def __init__(self) -> None:
        self._processes: dict[str, _Process] = {}

    def feed(self, parts: lines.Parts) -> LoggedError | None:
        """Return the error that this line begins or goes on with."""
        own = self._processes.setdefault(parts.process, _Process())
        text = parts.text.rstrip()
        if not text or lines.BUILD_STEP.match(text):
            return None
        if text.startswith("Exception ignored"):
            own.is_caught = True
        elif text.endswith(lines.TRACEBACK) or text.startswith(lines.RAY_TRACEBACK):
            own.frames = []
            own.is_caught = own.is_caught or parts.is_warning or common.HARMLESS.search(text) is not None
        elif text.startswith(CHAINS):
            own.is_chained = True
        elif own.frames is not None and text[0].isspace():
            own.frames += [text] if lines.FRAME.match(text) else []
        elif own.frames is not None and lines.EXCEPTION.match(text):
            return self._begin(own, text, parts.level)
        elif parts.is_warning or parts.level in ("DEBUG", "INFO") or common.HARMLESS.search(text):
            own.last = None
        elif lines.ERROR.search(text):
            return self._begin(own, text, parts.level)
        elif text.startswith("Process ") or (own.last and parts.level != own.last.level):
            own.last = None
        elif own.last and len(own.last.quote) < MAX_DETAILS:
            own.last.quote.append(text)
            return own.last
        return None

    @staticmethod
    def _begin(own: _Process, headline: str, level: str | None) -> LoggedError | None:
        frames, earlier, is_caught = own.frames or [], own.last if own.is_chained else None, own.is_caught
        own.frames, own.is_chained, own.is_caught = None, False, False
        error = LoggedError(
            headline, level, [match[1] for frame in frames if (match := lines.FRAME.match(frame))]
        )
        if is_caught:
            own.last = None
            return None
        if earlier and not earlier.is_echo:
            # A library often wraps an error in one that explains it.
            earlier.quote += [] if error.is_echo else [headline]
            return earlier
        error.quote, own.last = [*frames[-1:], headline], error
        return error

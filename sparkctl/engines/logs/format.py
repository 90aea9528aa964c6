"""What sparkctl can read in one engine's log."""

import re
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from sparkctl.engines.logs import common
from sparkctl.engines.signatures import Signature
from sparkctl.engines.sources import Source

FIRST_PHASE = "start"
SETTING_UP = "set up the engine"
MEETING = "meet the other ranks"
LOADING = "load weights"
WARMING_UP = "warm up"
SERVER = "start server"


class Line(NamedTuple):
    source: Source
    pattern: str = ""
    """Without it, the source's text is looked for as it stands."""

    def search(self, line: str) -> re.Match[str] | None:
        return re.search(self.pattern or re.escape(self.source.text), line)


class Loader(NamedTuple):
    """What to try after a slow load."""

    advice: str
    flags: tuple[str, ...]
    """With one of these in `args`, the owner or the checkpoint has chosen a loader already."""


class LogFormat:
    phases: ClassVar[tuple[tuple[str, Line], ...]] = ()
    """Each phase of a start, with a line that begins it."""
    signatures: ClassVar[tuple[Signature, ...]] = ()
    """The engine's own, which come before the common ones."""
    kv_size: ClassVar[Line | None] = None
    """Its group is the number of tokens."""
    load_time: ClassVar[Line | None] = None
    """Its group is the seconds that the weights took."""
    on_cpu: ClassVar[tuple[Line, ...]] = ()
    faster_loader: ClassVar[Loader | None] = None

    def phase_begun_by(self, line: str) -> str | None:
        return next((name for name, first in self.phases if first.search(line)), None)

    def signature_of(self, line: str) -> Signature | None:
        """The first match counts, so the specific comes before the general."""
        if common.HARMLESS.search(line):
            return None
        known = (*self.signatures, *common.SIGNATURES)
        return next((one for one in known if re.search(one.pattern, line)), None)

    def kv_tokens_in(self, line: str) -> int | None:
        match = self.kv_size and self.kv_size.search(line)
        return int(match[1].replace(",", "")) if match else None

    def load_seconds_in(self, line: str) -> float | None:
        match = self.load_time and self.load_time.search(line)
        return float(match[1]) if match else None

    def rails_in(self, line: str) -> int | None:
        """How many rails the engine says that it uses to each peer."""
        return 0 if "NCCL INFO Using network Socket" in line else None

    def says_cpu(self, line: str) -> bool:
        return any(one.search(line) for one in self.on_cpu)

    def sources(self) -> Iterator[tuple[str, Source]]:
        for name, first in self.phases:
            yield f'the phase "{name}"', first.source
        for line in filter(None, (self.kv_size, self.load_time, *self.on_cpu)):
            yield "a line of the log", line.source
        for signature in self.signatures:
            yield from ((f"the signature {signature.name}", source) for source in signature.sources)

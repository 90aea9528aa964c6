"""An operation's progress on stderr: a live row for each rank on a terminal, plain lines in a pipe."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from sparkctl.cli.common import Document, say, subject
from sparkctl.units import show_time

LABELLED = ("warning", "degraded")


def line_of(message: Document) -> str:
    label = f"{message['kind']}: " if message["kind"] in LABELLED else ""
    rank = f"rank {message['rank']}: " if "rank" in message else ""
    return f"{show_time(message['elapsed']):>6}  {label}{subject(message)}{rank}{message['message']}"


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[Document], None]]:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from sparkctl.cli.live import LiveRanks

        with LiveRanks() as live:
            yield live.show
    else:
        yield lambda message: say(line_of(message), err=True) if "kind" in message else None

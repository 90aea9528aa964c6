"""Turns what a sync is doing into the lines of its operation's progress."""

import contextlib
from collections.abc import Callable, Iterator

from sparkctl.clock import monotonic
from sparkctl.control.progress import Progress, ProgressKind
from sparkctl.event_kinds import EventKind
from sparkctl.units import show_amount

SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 10.0


class TransferProgress:
    def __init__(self, run: Progress) -> None:
        self.run = run
        self._said: set[str] = set()

    def tell(self, message: str) -> None:
        self._say_once(ProgressKind.PROGRESS, message)

    def warn(self, message: str) -> None:
        self._say_once(EventKind.WARNING, message)

    def _say_once(self, kind: EventKind | ProgressKind, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.run.report(kind, message)

    @contextlib.contextmanager
    def bar(self, node: str, action: str) -> Iterator[Callable[[int, int], None]]:
        """Publish a transfer's progress. Each tenth is stored, and the steps between are only for a terminal."""
        began = said = monotonic()
        tenth = -1

        def publish(done: int, total: int, **more: object) -> None:
            figures = {"action": action, "done": done, "total": total}
            amount = f": {show_amount(done)} of {show_amount(total)}" if done and total else ""
            self.run.publish(
                {"kind": ProgressKind.TRANSFER, "node": node, "message": action + amount, **figures, **more}
            )

        def show(done: int, total: int) -> None:
            nonlocal said, tenth
            now, done = monotonic(), min(done, total or done)
            # A follower that comes late reads all that is in memory, so a long transfer reports less often.
            if now - said >= min(SHORTEST_PAUSE + (now - began) / 60, LONGEST_PAUSE):
                reached = 10 * done // total if total else 0
                left = (total - done) * (now - began) / done if done and total and now - began > 5 else None
                publish(done, total, seconds_left=left, goes_on=reached <= tenth)
                said, tenth = now, max(tenth, reached)

        try:
            yield show
        finally:
            if tenth >= 0:
                publish(0, 0, has_ended=True, goes_on=True)

"""Progress in bytes on stderr: bars on a terminal, and a line now and then in a pipe."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console
from rich.table import Column
from rich.text import Text

from sparkctl.cli.output.terminal import can_redraw, clean, say
from sparkctl.units import show_amount

LINE_INTERVAL = 30.0
Show = Callable[[int, int], None]


class LineDisplay:
    def tell(self, message: str) -> None:
        say(message, err=True)

    def warn(self, message: str) -> None:
        self.tell(f"warning: {message}")

    @contextlib.contextmanager
    def bar(self, node: str, action: str) -> Iterator[Show]:
        self.tell(label := f"{node}: {action}")
        said = time.monotonic()

        def show(done: int, total: int) -> None:
            nonlocal said
            if total and time.monotonic() - said > LINE_INTERVAL:
                said = time.monotonic()
                self.tell(f"{label}: {show_amount(done)} of {show_amount(total)}")

        yield show


class BarDisplay(LineDisplay):
    def __init__(self) -> None:
        label = Column(ratio=3, no_wrap=True)
        self.progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=label),
            progress.BarColumn(None, table_column=Column(ratio=1)),
            progress.DownloadColumn(binary_units=True),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(compact=True),
            console=Console(stderr=True, highlight=False),
            transient=True,
            redirect_stdout=False,
            expand=True,
        )

    def tell(self, message: str) -> None:
        self.progress.console.print(Text(clean(message)))

    @contextlib.contextmanager
    def bar(self, node: str, action: str) -> Iterator[Show]:
        task = self.progress.add_task(clean(f"{node}: {action}"), total=None)
        try:
            yield lambda done, total: self.progress.update(
                task, completed=done, total=max(done, total) or None
            )
        finally:
            self.progress.remove_task(task)


@contextlib.contextmanager
def showing_bytes() -> Iterator[LineDisplay]:
    if can_redraw(sys.stderr):
        with (bars := BarDisplay()).progress:
            yield bars
    else:
        yield LineDisplay()

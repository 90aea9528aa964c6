"""`top` on a terminal. The daemon is asked in a thread, so that keys and resizes never wait for it."""

import contextlib
import os
import select
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from sparkctl.cli.connection import client_for
from sparkctl.cli.dashboard.frame import frame
from sparkctl.cli.dashboard.gauges import for_stdout
from sparkctl.cli.output.terminal import one_line
from sparkctl.client import ApiError, ErrorCode
from sparkctl.documents import Document
from sparkctl.home import Home
from sparkctl.units import show_time

REFRESH_INTERVAL = 1.0
# A node that has just gone silent holds an answer up for a few seconds.
STALE_AFTER = 8.0
KEPT_RATES = 400
QUIT = (b"q", b"Q", b"\x04", b"")
BANNERS = {
    ErrorCode.NO_DAEMON: "the daemon is not running; any other command starts it",
    ErrorCode.OTHER_VERSION: "the daemon is another version now; start `top` again",
}


class Snapshots:
    """The last snapshot. It starts no daemon, since whoever stopped one meant it."""

    def __init__(self, home: Home, first: Document) -> None:
        self.home = home
        self.history: dict[str, list[float | None]] = {}
        self.problem: str | None = None
        self._store(first)

    def _store(self, document: Document) -> None:
        self.history = {
            one["name"]: [*self.history.get(one["name"], [])[-KEPT_RATES:], one["tokens_per_second"]]
            for one in document["workloads"]
        }
        self.document, self.taken, self.problem = document, time.time(), None

    def follow(self, wake: int) -> None:
        while True:
            time.sleep(REFRESH_INTERVAL - time.monotonic() % REFRESH_INTERVAL)
            try:
                self._store(client_for(self.home).call("snapshot"))
            except ApiError as error:
                self.problem = BANNERS.get(error.code, error.message)
            except OSError as error:
                self.problem = str(error)
            os.write(wake, b"\0")

    def lines(self, width: int, height: int) -> list[Text]:
        age = time.time() - self.taken
        if problem := self.problem or ("the daemon does not answer" if age > STALE_AFTER else None):
            banner = Text(f"! as of {show_time(int(age))} ago: {one_line(problem)}", "bold red")
            banner.truncate(width, overflow="ellipsis")
            old = frame(self.document, self.history, width, height - 1)
            return [banner, *(Text(line.plain, "dim") for line in old)]
        lines = frame(self.document, self.history, width, height)
        corner = f"{time.strftime('%H:%M:%S', time.localtime(self.taken))}  q quits"
        if (space := width - lines[0].cell_len - len(corner)) > 1:
            lines[0].append(" " * space + corner, "dim")
        return lines


def watch(home: Home, first: Document) -> None:
    snapshots, console = Snapshots(home, first), Console(highlight=False)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    threading.Thread(target=snapshots.follow, args=(wake,), daemon=True).start()
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGWINCH, signal.SIGTSTP):
        signal.signal(number, lambda *_: None)  # its number comes through the pipe
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    keys = [sys.stdin.fileno()] if sys.stdin.isatty() else []
    while True:
        with _whole_screen(console, keys):
            while True:
                _draw(console, snapshots)
                ready = select.select([woken, *keys], [], [], 2 * REFRESH_INTERVAL)[0]
                if keys and keys[0] in ready and os.read(keys[0], 1) in QUIT:
                    return
                if woken in ready and signal.SIGTSTP in os.read(woken, 1024):
                    break
        os.kill(os.getpid(), signal.SIGSTOP)  # Ctrl-Z, with the terminal as the shell left it


def _draw(console: Console, snapshots: Snapshots) -> None:
    """Draw over the last frame in one write, so that nothing flickers."""
    width, height = os.get_terminal_size()
    width, height = width or 80, height or 24
    lines = [*snapshots.lines(width, height), *[Text()] * height][:height]
    with console.capture() as frame:
        for line in lines:
            line = line.copy()
            line.pad_right(width - line.cell_len)
            console.print(line, soft_wrap=True)
    text = "".join(f"\x1b[{row}H{line}" for row, line in enumerate(frame.get().splitlines(), 1))
    sys.stdout.write(for_stdout(text))
    sys.stdout.flush()


@contextlib.contextmanager
def _whole_screen(console: Console, keys: list[int]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for descriptor in keys:
            undo.callback(termios.tcsetattr, descriptor, termios.TCSAFLUSH, termios.tcgetattr(descriptor))
            tty.setcbreak(descriptor)
        undo.enter_context(console.screen())
        yield

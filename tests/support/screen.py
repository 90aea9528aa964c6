"""A command on a terminal of a given size, and what a person would see there."""

import contextlib
import os
import re
import subprocess
import termios

import pyte

from tests.support.owner import SPARKCTL
from tests.support.waiting import wait_until


class Terminal(contextlib.AbstractContextManager):
    def __init__(self, owner, *words, columns=80, lines=24, **variables):
        self.screen, self.written = pyte.Screen(columns, lines), b""
        self._stream = pyte.ByteStream(self.screen)
        self._ours, self._theirs = os.openpty()
        os.set_blocking(self._ours, False)
        self.resize(columns, lines)
        self._modes = termios.tcgetattr(self._theirs)
        own = ("COLUMNS", "LINES", "NO_COLOR")
        env = {name: value for name, value in owner.env.items() if name not in own}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "--wait", *SPARKCTL, "--home", owner.home, *words],
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
            env=env | {"TERM": "xterm-256color", "PYTHONUTF8": "1"} | variables,
        )

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        termios.tcsetwinsize(self._ours, (lines, columns))

    def text(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._ours, 65536):
                self.written += data
                self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def shows(self, pattern):
        """Waits for it, and gives the match."""
        try:
            return wait_until(lambda: re.search(pattern, self.text(), re.MULTILINE), pattern)
        except AssertionError as error:
            raise AssertionError(f"{error}, on:\n{self.text()}") from None

    def colours(self):
        self.text()
        return {cell.fg for row in self.screen.buffer.values() for cell in row.values()} - {"default"}

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def ends(self):
        """Its exit code, once it has left the terminal as it found it."""
        wait_until(lambda: self.text() is not None and self.process.poll() is not None, "the command to end")
        assert "Traceback" not in self.text() and not self.screen.cursor.hidden
        assert termios.tcgetattr(self._theirs) == self._modes
        return self.process.returncode

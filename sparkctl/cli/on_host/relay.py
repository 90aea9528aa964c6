"""Joins this process's input, output and Ctrl-C to a command on the controller that has no terminal there."""

import contextlib
import getpass
import os
import select
import signal
import subprocess
import sys
from collections.abc import Sequence

from sparkctl.cli.on_host.launcher import DATA, END, INTERRUPT, STARTED
from sparkctl.errors import Exit

CHUNK = 2**16


class Relay:
    def __init__(self, argv: Sequence[str], input_kind: str) -> None:
        self._kind, self._interrupts = input_kind, 0
        self._before_start: bytes | None = b""
        self._question, self._unsent = b"", b""
        self._may_read = input_kind != "none"
        if not self._may_read:
            self._send(END)
        # ssh inherits the mask. It stays in the foreground to ask for a passphrase, and yet outlives a Ctrl-C.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            pipe = subprocess.PIPE
            self._ssh = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    def run(self) -> int:
        """Return ssh's exit code. A second Ctrl-C, or one before the command has started, ends the connection."""
        ssh = self._ssh
        assert ssh.stdin and ssh.stdout and ssh.stderr
        os.set_blocking(ssh.stdin.fileno(), False)
        outputs = {ssh.stdout.fileno(): self._show_output, ssh.stderr.fileno(): self._show_error}
        try:
            while outputs:
                try:
                    # A shared connection's master may keep ssh's outputs open after it has gone.
                    has_ended = ssh.poll() is not None
                    writing = [ssh.stdin] if self._unsent else []
                    readable, writable, _ = select.select(
                        [*outputs, *self._inputs()], writing, [], 0 if has_ended else 1
                    )
                    if has_ended and not outputs.keys() & readable:
                        break
                    for source in readable:
                        if source not in outputs:
                            self._read_input()
                        elif data := os.read(source, CHUNK):
                            outputs[source](data)
                        else:
                            del outputs[source]
                    if writable:
                        self._write_frames(ssh.stdin.fileno())
                except KeyboardInterrupt:
                    self._interrupts += 1
                    if self._before_start is not None or self._interrupts > 1:
                        return Exit.DETACHED
                    self._send(INTERRUPT)
            _write_all(2, self._before_start or b"")
            return ssh.wait()
        finally:
            ssh.terminate()
            ssh.wait()

    def _inputs(self) -> list[int]:
        """A terminal is read only while a question is open, so that a pager behind the pipe keeps its keys."""
        is_wanted = self._kind == "data" or bool(self._question)
        return [0] if self._may_read and is_wanted and self._before_start is None and not self._unsent else []

    def _read_input(self) -> None:
        data, self._question = os.read(0, CHUNK), b""
        self._may_read = bool(data)
        self._send(DATA if data else END, data)

    def _send(self, kind: bytes, data: bytes = b"") -> None:
        self._unsent += kind + len(data).to_bytes(4, "big") + data

    def _write_frames(self, to: int) -> None:
        try:
            self._unsent = self._unsent[os.write(to, self._unsent) :]
        except BrokenPipeError:
            self._unsent, self._may_read = b"", False

    def _show_output(self, data: bytes) -> None:
        if self._before_start is not None:
            _, started, data = (said := self._before_start + data).partition(STARTED)
            self._before_start = None if started else said
        _write_all(1, data)

    def _show_error(self, data: bytes) -> None:
        _write_all(2, data)
        self._question = (self._question + data).rpartition(b"\n")[2]
        if self._kind == "answers" and b"password" in self._question.lower() and data.endswith(b": "):
            self._question = b""
            with contextlib.suppress(EOFError):
                return self._send(DATA, os.fsencode(getpass.getpass("", sys.stderr)) + b"\n")
            self._send(END)
        return None


def _write_all(to: int, data: bytes) -> None:
    while data:
        data = data[os.write(to, data) :]

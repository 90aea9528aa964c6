"""Starts sparkctl on the controller. Its source is sent with each command, so it uses only the standard library.

Without a terminal, SSH passes on no Ctrl-C and no hang-up. So standard input then carries frames, each a letter, a
length of four bytes and that much data.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from typing import Any

DATA, END, INTERRUPT = b"D", b"E", b"I"
# Whatever comes before this was printed by the login shell.
STARTED = b"\n@sparkctl started\n"
NOT_FOUND = 127
# Where pipx, uv and pip put it, which only an interactive shell has on its PATH.
FOLDERS = (
    *("~/.local/bin", "~/bin", "/usr/local/bin"),
    *("~/.local/share/pipx/venvs/sparkctl/bin", "~/.local/pipx/venvs/sparkctl/bin"),
    *("~/.local/share/uv/tools/sparkctl/bin", "~/.venvs/sparkctl/bin"),
)


def launch(order: "dict[str, Any]") -> None:
    folders = [
        os.environ.get("PATH", ""),
        os.environ.get("PIPX_BIN_DIR", ""),
        *map(os.path.expanduser, FOLDERS),
    ]
    program = shutil.which("sparkctl", path=":".join(filter(None, folders)))
    if program is None:
        sys.exit(NOT_FOUND)
    # The shell's start-up files may be the laptop's own, and the command must not be sent on again.
    os.environ.pop("SPARKCTL_ON", None)
    os.environ.update(order["env"])
    argv = [os.fsencode(program), *(word.encode("utf-8", "surrogateescape") for word in order["words"])]
    if order["input"] == "own terminal":
        os.execv(program, argv)
    os.write(1, STARTED)
    # A command asks questions only on a terminal.
    ours, theirs = os.openpty() if order["input"] == "answers" else reversed(os.pipe())
    command = subprocess.Popen(argv, stdin=theirs)
    os.close(theirs)
    threading.Thread(target=_obey_frames, args=(command, ours), daemon=True).start()
    code = command.wait()
    os._exit(128 - code if code < 0 else code)


def _obey_frames(command: "subprocess.Popen[bytes]", its_input: int) -> None:
    while head := sys.stdin.buffer.read(5):
        data = sys.stdin.buffer.read(int.from_bytes(head[1:], "big"))
        with contextlib.suppress(OSError):  # it has stopped reading
            if head[:1] == INTERRUPT:
                command.send_signal(signal.SIGINT)
            elif head[:1] == END and os.isatty(its_input):
                os.write(its_input, b"\x04")
            elif head[:1] == END:
                os.close(its_input)
            while data:
                data = data[os.write(its_input, data) :]
    # Its input stays open, or half of a list of items would pass for the whole.
    command.send_signal(signal.SIGHUP)

"""A command on a terminal of its own, and a person who answers its questions."""

import contextlib
import os
import re
import subprocess

from tests.support.waiting import DEADLINE, wait_until


def converse(argv, answers, env=None, exit=0, seconds=DEADLINE):
    """`answers` are pairs of a question's pattern and the reply, in order. Returns all that was shown."""
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    process = subprocess.Popen(
        ["setsid", "--ctty", "--wait", *map(str, argv)], stdin=theirs, stdout=theirs, stderr=theirs, env=env
    )
    os.close(theirs)
    shown = bytearray()

    def screen():
        with contextlib.suppress(OSError):
            while data := os.read(ours, 65536):
                shown.extend(data)
        return shown.decode(errors="replace").replace("\r", "")

    def answer(question, reply, start):
        wait_until(lambda: process.poll() is not None or re.search(question, screen()[start:]), question)
        assert re.search(question, screen()[start:]), f"it never asked {question!r}:\n{screen()}"
        asked = len(screen())
        os.write(ours, f"{reply}\n".encode())
        return asked

    try:
        position = 0
        for question, reply in answers:
            position = answer(question, reply, position)
        wait_until(lambda: screen() is not None and process.poll() is not None, "the command to end", seconds)
        assert process.returncode == exit and "Traceback" not in screen(), screen()
        return screen()
    finally:
        process.kill()
        process.wait()
        os.close(ours)

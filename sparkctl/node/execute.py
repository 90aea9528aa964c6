"""Runs a command to its end, in flat memory however much it prints."""

import os
import select
import subprocess
import time
from pathlib import Path

from sparkctl.node import host
from sparkctl.wire.requests import Execute, Executed

KEPT_OUTPUT = 2**16


def execute(request: Execute) -> Executed:
    try:
        process = subprocess.Popen(
            request.argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=Path.home(),
            env=host.environment(request.env),
            start_new_session=True,
        )
    except FileNotFoundError:
        return Executed(127, f"{request.argv[0]} is not installed")
    except OSError as error:
        return Executed(126, f"cannot run {request.argv[0]}: {error.strerror}")
    deadline = time.monotonic() + request.timeout
    assert process.stdout is not None
    # Open until the verdict, or SIGPIPE would make a command that ran out of time look as if it had ended.
    with process.stdout as pipe:
        output = _read_to_its_end(process, pipe.fileno(), deadline).decode(errors="replace")
        try:
            return Executed(process.wait(max(0.0, deadline - time.monotonic())), output)
        except subprocess.TimeoutExpired:
            host.abandon(request.argv[0], process)
            return Executed(None, output)


def _read_to_its_end(process: subprocess.Popen[bytes], pipe: int, deadline: float) -> bytes:
    """Read until the command ends. A background process that it left may hold the pipe open for longer."""
    output, ended = b"", False
    while not ended and time.monotonic() < deadline:
        ended = process.poll() is not None
        if select.select([pipe], [], [], 0 if ended else 0.05)[0]:
            piece = os.read(pipe, KEPT_OUTPUT)
            output, ended = (output + piece)[-KEPT_OUTPUT:], ended or not piece
    return output

"""The `sparkctl` command, run inside the test's process. That saves the second that its imports can take."""

import contextlib
import gc
import io
import os
import subprocess
import sys
from unittest import mock

import pytest

from sparkctl.cli.main import main


def plain_environment():
    """Nothing that leads to the developer's own keys, sparkctl or terminal, or to the real Hub."""
    own = ("SSH_", "SPARKCTL_", "COLUMNS", "LINES")
    return {name: value for name, value in os.environ.items() if not name.startswith(own)} | {
        "HF_HUB_OFFLINE": "1"
    }


def run_in_process(home, *words, exit=0, env=None):
    """Returns what `subprocess.run` would. `exit=None` takes any exit code."""
    argv = ["sparkctl", "--home", str(home), *map(str, words)]
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.dict(os.environ, plain_environment() if env is None else env, clear=True),
        mock.patch.multiple(sys, argv=argv, stdin=io.StringIO()),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    gc.unfreeze()  # `main` expects its process to end with it
    said = (stream.buffer.getvalue().decode() for stream in (out, err))
    return checked(subprocess.CompletedProcess(argv, ended.value.code, *said), exit)


def checked(done, exit):
    assert exit in (None, done.returncode), (
        f"exit {done.returncode}, not {exit}:\n{done.stderr}\n{done.stdout}"
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done

"""The agent for `ssh: local`, started as a login would start it."""

import asyncio
import os
import sys

from sparkctl.remote import bundle
from sparkctl.remote.channel import Channel

INHERITED = ("HOME", "USER", "LOGNAME", "PATH", "SPARKCTL_HOST_ROOT", "XDG_RUNTIME_DIR")


async def open_local() -> Channel:
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    pipe = asyncio.subprocess.PIPE
    argv = [sys.executable, *bundle.PYTHON_FLAGS, bundle.LOADER]
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd="/", start_new_session=True
    )
    assert process.stdin and process.stdout and process.stderr
    return Channel(process.stdin.write, process.stdout, process.stderr, process.stdin.close)

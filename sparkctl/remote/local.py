"""The agent for `ssh: local`, started as a login would start it."""

import asyncio
import os
import shlex
import sys
import time

from sparkctl.home import own_unit
from sparkctl.node.detach import SPARED_BY_OOMD, as_user_unit, user_manager
from sparkctl.node.system.docker import is_listed_in_group
from sparkctl.remote import bundle
from sparkctl.remote.channel import Channel
from sparkctl.remote.errors import Unreachable

INHERITED = ("HOME", "USER", "LOGNAME", "PATH", "SPARKCTL_HOST_ROOT", "XDG_RUNTIME_DIR")
# The keepers of containers live in the agent's unit, and must outlive it.
AS_A_UNIT = ("KillMode=process", "OOMPolicy=continue", SPARED_BY_OOMD)


async def open_local() -> Channel:
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    pipe = asyncio.subprocess.PIPE
    argv = [sys.executable, *bundle.PYTHON_FLAGS, bundle.LOADER]
    if is_listed_in_group():
        argv = _with_docker_group(argv)
    if own_unit():
        argv, env = _outside_the_unit(argv), env | user_manager()
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd="/", start_new_session=True
        )
    except OSError as error:
        raise Unreachable(
            f"cannot run {argv[0]}: {error.strerror}; run `sparkctl daemon stop`, "
            "and the next command starts a new daemon"
        ) from error
    assert process.stdin and process.stdout and process.stderr
    return Channel(process.stdin.write, process.stdout, process.stderr, process.stdin.close, process.wait)


def _with_docker_group(argv: list[str]) -> list[str]:
    """Give the agent the `docker` group if the user has joined it since logging in.

    A login, and above all a lingering systemd, keeps the groups that it began with. `sg` adds the group, and a
    second `sg` makes the user's own group the one for new files again.
    """
    as_before = f'exec sg "$group" -c {shlex.quote(shlex.join(["exec", *argv]))}'
    script = (
        'if id -Gn | tr " " "\\n" | grep -qx docker || ! command -v sg >/dev/null; then shift; exec "$@"; fi; '
        'group=$(id -gn) exec sg docker -c "$1"'
    )
    return ["/bin/sh", "-c", script, "sh", as_before, *argv]


def _outside_the_unit(argv: list[str]) -> list[str]:
    """Run argv in a unit of its own, since the daemon's forbids sudo and ends its processes with it."""
    if not os.path.exists(f"{user_manager()['XDG_RUNTIME_DIR']}/systemd/private"):
        raise Unreachable(
            "the daemon's service reaches its own node through your systemd, "
            "which needs linger; run `sparkctl setup`"
        )
    unit = f"sparkctl-agent-{time.time_ns()}"
    return as_user_unit(unit, argv, {}, "--pipe", *(f"--property={one}" for one in AS_A_UNIT))

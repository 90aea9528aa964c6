"""Starts the gateway's process so that it outlives the daemon."""

import os
import subprocess
import time

from sparkctl.errors import SparkctlError
from sparkctl.gateway.state import ask, running
from sparkctl.home import Home, own_unit
from sparkctl.node import host
from sparkctl.node.detach import as_user_unit, in_own_session, lingers, user_manager
from sparkctl.node.waiting import wait_until

START_TIMEOUT = 30.0
INHERITED = ("HOME", "PATH", "PYTHONPATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


def start_gateway(home: Home) -> None:
    """Start a gateway, and return when it has taken over from any earlier one."""
    before, argv = set(running(home)), home.command("gateway", "run")
    process: subprocess.Popen[bytes] | None = None
    if not (lingers() and _start_unit(argv)):
        if own_unit():
            raise SparkctlError(
                "the daemon's service starts the gateway through your systemd, and that "
                "needs linger; run `sudo loginctl enable-linger $USER`"
            )
        process = in_own_session(argv, dict(os.environ))

    def answers() -> bool:
        return any(ask(home, lock, {}) for lock in set(running(home)) - before)

    wait_until(lambda: answers() or (process and process.returncode is not None), START_TIMEOUT, slowest=0.02)
    if not answers():
        if process:
            process.kill()
        raise SparkctlError("the gateway did not start; `sparkctl gateway run` shows why")


def _start_unit(argv: list[str]) -> bool:
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    unit = as_user_unit(f"sparkctl-gateway-{time.time_ns()}", argv, env, "--property=TimeoutStopSec=15")
    return host.run(unit, timeout=10, env=user_manager()).code == 0

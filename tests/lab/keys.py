"""An owner's SSH agent, in the hub."""

import subprocess

from tests.lab.commands import run
from tests.support.waiting import wait_until


def start_agent(socket, *keys):
    """The lab ends it with the test."""
    agent = subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL)
    wait_until(socket.exists, "the SSH agent")
    run(["env", f"SSH_AUTH_SOCK={socket}", "ssh-add", *keys])
    return agent

"""Runs a trial's script where the rank will run: on the node, or in a container that leaves nothing."""

import os
import re
from typing import NamedTuple

from sparkctl.node import containers, host
from sparkctl.wire.system import Outcome
from sparkctl.wire.trials import Trial

DEADLINE = 20.0
# Docker says the first, and its --init the second.
NO_SHELL = re.compile(r'exec: "sh": executable file not found|exec sh failed: No such file')


class Result(NamedTuple):
    outcome: Outcome
    lasts: bool = False
    watched: tuple[str, ...] = ()
    """Further paths that the outcome rests on."""


def run(trial: Trial, script: str, *arguments: str) -> host.Output:
    """The script is always one of ours, and whatever a user wrote is among its arguments."""
    words = ["-c", script, "sh", *arguments]
    if not trial.image:
        return host.run(["/bin/sh", *words], timeout=DEADLINE, env=trial.env)
    name = f"sparkctl-trial-{os.urandom(6).hex()}"
    variables = [word for pair in trial.env.items() for word in ("-e", "=".join(pair))]
    own = ["--rm", "--name", name, "--entrypoint", "sh"]
    output = host.run(
        ["docker", "run", *variables, *trial.options, *own, trial.image, *words], timeout=DEADLINE
    )
    if output.code is None:
        containers.remove(name)
    return output


def has_no_shell(output: host.Output) -> bool:
    return bool(output.code) and NO_SHELL.search(output.err) is not None

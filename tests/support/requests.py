"""What the daemon asks of each node, by its own debug log."""

import collections
import re
import subprocess

from sparkctl.wire.recording import ReadRecording
from sparkctl.wire.requests import FindListeners, Http, ReadLog, WatchNode
from tests.support.owner import SPARKCTL
from tests.support.waiting import wait_until

# How often these are asked depends on how long an engine takes, and not on how many nodes there are.
POLLS = {kind.__name__ for kind in (WatchNode, ReadLog, ReadRecording, FindListeners, Http)}


def debugged_daemon(owner):
    """It ends with the owner, as any daemon of that home does."""
    argv = [*SPARKCTL, "--home", owner.home, "--debug", "daemon", "run"]
    with (owner.home / "requests.log").open("w") as log:
        subprocess.Popen(argv, env=owner.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    wait_until(lambda: "listening on" in (owner.home / "requests.log").read_text(), "the daemon")


def requests_during(owner, *words):
    """By node and kind, less the polls."""
    log, asked = owner.home / "requests.log", collections.defaultdict(collections.Counter)
    before = len(log.read_text())
    owner.run(*words)
    for node, kind in re.findall(r"(\S+) answered (\w+) in ", log.read_text()[before:]):
        if kind not in POLLS:
            asked[node][kind] += 1
    return asked

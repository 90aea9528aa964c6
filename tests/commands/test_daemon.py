"""The daemon's process, with no nodes."""

import subprocess

from sparkctl.home import Home
from sparkctl.store.store import Store
from tests.support.command import plain_environment
from tests.support.owner import SPARKCTL
from tests.support.waiting import DEADLINE


def test_a_daemon_whose_supervision_fails_says_why_and_ends(tmp_path):
    home = Home.find(str(tmp_path))
    home.make_state()
    Store(home.database).put("lease", "what no version has ever stored")

    argv = [*SPARKCTL, "--home", tmp_path, "daemon", "run"]
    done = subprocess.run(argv, capture_output=True, text=True, env=plain_environment(), timeout=DEADLINE)

    assert done.returncode == 1 and "Traceback" in done.stderr and "the workloads run on" in done.stderr
    assert not home.socket.exists()

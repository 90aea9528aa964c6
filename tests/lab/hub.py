"""The hub: the namespaces in which pytest, the controller and all clients run. This module is its PID 1.

The hub has no route out. When it ends, the kernel takes down its processes, mounts and links, nodes included.
"""

import contextlib
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.lab import network
from tests.lab.cgroups import Cgroup
from tests.lab.commands import run
from tests.lab.errors import LabError
from tests.lab.pieces.cache import cache_folder

MEMORY = Path("/run/lab")  # quicker than the scratch folder, and gone with the hub
TESTS = [str(Path(__file__).parents[1] / folder) for folder in ("lab", "scenarios")]
# A test is many steps, each with a deadline of its own. This one only ends a test that hangs.
SECONDS_FOR_A_TEST = 900


def folder():
    """This run's scratch folder, or None outside the hub."""
    try:
        init = Path("/proc/1/cmdline").read_text().split("\0")
    except OSError:
        return None
    return Path(init[3]) if init[1:3] == ["-m", "tests.lab.hub"] else None


def pytest_with(arguments):
    """Without xdist, because a hub has room for one set of nodes."""
    settings = ["-o", f"testpaths={shlex.join(TESTS)}", "-o", f"timeout={SECONDS_FOR_A_TEST}"]
    return ["pytest", "-p", "no:xdist", *settings, *arguments]


@contextlib.contextmanager
def started(module_and_arguments, output=None):
    """A hub in which `python -m` runs this."""
    own_cgroup = Cgroup.own()
    if "" not in own_cgroup.folders:
        raise LabError("it needs cgroup version 2 mounted, alone or beside version 1")
    # Not /tmp, which is often in memory: the nodes' homes need a real page cache.
    scratch = Path(tempfile.mkdtemp(prefix="sparkctl-lab-", dir="/var/tmp"))
    try:
        yield subprocess.Popen(command(scratch, module_and_arguments), stdout=output, stderr=output)
    finally:
        (own_cgroup / scratch.name).destroy()
        shutil.rmtree(scratch)


def command(scratch, arguments):
    return [
        *("setpriv", "--pdeathsig", "KILL"),
        *("unshare", "--net", "--mount", "--pid", "--ipc", "--uts", "--mount-proc", "--kill-child"),
        *(sys.executable, "-m", "tests.lab.hub", scratch, *arguments),
    ]


def isolate():
    run(
        ["mount", "-t", "tmpfs", "-o", "mode=755,exec", "run", "/run"]
    )  # hides the sockets of the real machine
    run(["mount", "--bind", "-o", "ro", "/proc/sys", "/proc/sys"])
    MEMORY.mkdir()
    (MEMORY / "hosts").write_text(network.hosts_file("hub"))
    run(["mount", "--bind", MEMORY / "hosts", "/etc/hosts"])
    socket.sethostname("hub")
    network.create_switches()


def environment(scratch):
    """The caller's environment, less whatever leads to their own keys, settings or proxies."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SSH_", "XDG_", "SPARKCTL_", "DBUS_")) and not name.lower().endswith("_proxy")
    }
    for name in ("home", "tmp"):
        (scratch / name).mkdir()
    return kept | {
        "HOME": str(scratch / "home"),
        "TMPDIR": str(scratch / "tmp"),
        "XDG_CACHE_HOME": str(cache_folder().parent),
    }


def main():
    scratch, *arguments = sys.argv[1:]
    if os.getpid() != 1:
        sys.exit("Start the lab with: python -m tests.lab")
    os.umask(0o022)  # the nodes' users must be able to read what the hub writes
    isolate()
    signal.signal(signal.SIGINT, lambda *_: None)  # not SIG_IGN, which pytest would inherit
    guest = subprocess.Popen([sys.executable, "-m", *arguments], env=environment(Path(scratch)))
    while True:  # orphans, such as a daemon that the CLI started, are ours to reap
        pid, status = os.wait()
        if pid == guest.pid:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main())

"""The namespaces in which the real engines run. This module is their PID 1.

PyTorch listens on every interface, so the only interface here is loopback. The processes and the shared memory
are this run's alone, so a test can tell what was left behind, and the kernel removes it all at the end.
"""

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
UNSHARE = ("unshare", "--map-root-user", "--net", "--mount", "--ipc", "--pid", "--mount-proc", "--kill-child")


def are_entered():
    try:
        return Path("/proc/1/cmdline").read_text().split("\0")[1:3] == ["-m", __spec__.name]
    except OSError:
        return False


def command(argv):
    return ["setpriv", "--pdeathsig", "KILL", *UNSHARE, sys.executable, "-m", __spec__.name, *argv]


def main():
    if os.getpid() != 1:
        sys.exit("Start these tests with: python -m tests.engines")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    subprocess.run(["mount", "-t", "tmpfs", "shm", "/dev/shm"], check=True)
    signal.signal(signal.SIGINT, lambda *_: None)  # not SIG_IGN, which pytest would inherit
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    guest = subprocess.Popen(sys.argv[1:], env=direct)
    while True:  # orphans, such as the daemon and the ranks, are ours to reap
        pid, status = os.wait()
        if pid == guest.pid:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main())

"""A node's initramfs, so to speak: the first process in its namespaces mounts things and becomes systemd.

Run as a script, with a JSON object as its argument; it imports only the standard library, to start quickly.
"""

import json
import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


def mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def mount_new(kind, target, options="defaults"):
    os.makedirs(target, exist_ok=True)
    mount("-t", kind, "-o", options, kind, target)


def bind(source, target, options):
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if source.is_dir() else target.touch()
    mount("--bind", "-o", options, source, target)


def mount_proc():
    mount_new("proc", "proc")
    for path in ("proc/sys", "proc/sysrq-trigger"):  # the kernel is the real machine's
        if os.path.exists(path):
            mount("--bind", "-o", "ro", path, path)


def mount_sys(cgroups):
    mount_new("sysfs", "sys", "ro")
    # There is no /sys/class/infiniband to mount on, so /sys/class is replaced and `net` carried over.
    os.mkdir("run/net")
    mount("--bind", "sys/class/net", "run/net")
    mount_new("tmpfs", "sys/class", "mode=755")
    os.mkdir("sys/class/net")
    mount("--move", "run/net", "sys/class/net")
    os.rmdir("run/net")
    if len(cgroups) > 1:
        mount_new("tmpfs", "sys/fs/cgroup", "mode=755")
    for controllers, target in cgroups.items():
        mount_new("cgroup" if controllers else "cgroup2", target.lstrip("/"), controllers or "defaults")


def mount_dev():
    mount_new("tmpfs", "dev", "mode=755")
    for name in DEVICES:
        os.mknod(f"dev/{name}", stat.S_IFCHR, os.stat(f"/dev/{name}").st_rdev)
        os.chmod(f"dev/{name}", 0o666)
    mount_new("devpts", "dev/pts", "newinstance,ptmxmode=666,gid=5,mode=620")
    mount_new("tmpfs", "dev/shm")
    os.symlink("pts/ptmx", "dev/ptmx")
    os.symlink("/proc/self/fd", "dev/fd")


def main(name, root, cgroups, binds, init):
    socket.sethostname(name)
    os.chdir(root)
    mount_new("tmpfs", "run", "mode=755")
    mount_proc()
    mount_sys(cgroups)
    mount_dev()
    for source, target, options in binds:
        bind(Path(source), Path(target).relative_to("/"), options)
    subprocess.run(["pivot_root", ".", "mnt"], check=True)
    os.chdir("/")
    subprocess.run(["/usr/bin/umount", "--lazy", "/mnt"], check=True)
    os.execve(init[0], init, {"container": "sparkctl-lab"})


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

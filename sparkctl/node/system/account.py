"""What the user may do on the node, and the settings that reach a rank behind sparkctl's back."""

import contextlib
import os
import re
import resource
from collections.abc import Iterable
from pathlib import Path

from sparkctl.node import host
from sparkctl.node.detach import lingers
from sparkctl.node.memory import HELPER, HELPER_REFUSES
from sparkctl.wire.system import Disk, Logind

DEADLINE = 3.0
YES = ("yes", "true", "on", "1")


def try_root() -> tuple[str | None, str | None]:
    """How the cache may be dropped, or why not. It tries the very commands, with nothing to write."""
    helper = host.host_path(HELPER)
    if helper.exists() and host.run(["sudo", "-n", str(helper)], timeout=DEADLINE).code == HELPER_REFUSES:
        return "helper", None
    plain = host.run(["sudo", "-n", "tee", str(host.host_path("/proc/sys/vm/drop_caches"))], timeout=DEADLINE)
    return ("sudo", None) if plain.code == 0 else (None, plain.complaint)


def read_logind() -> Logind | None:
    if not host.host_path("/run/systemd/system").is_dir():
        return None
    folders = ("/usr/lib/systemd", "/run/systemd", "/etc/systemd")
    drop_ins = {
        file.name: file for one in folders for file in host.host_path(one).glob("logind.conf.d/*.conf")
    }
    files = [host.host_path("/etc/systemd/logind.conf"), *(drop_ins[name] for name in sorted(drop_ins))]

    def is_on(name: str, default: str) -> bool:
        return (host.setting(name, files) or default).lower() in YES

    return Logind(lingers(), is_on("RemoveIPC", "yes"), is_on("KillUserProcesses", "no"))


def memlock() -> int | None:
    """The hard limit, or None for none."""
    limits = host.read(host.host_path("/proc/self/limits")) or ""
    if found := re.search(r"^Max locked memory +\w+ +(unlimited|[0-9]{1,20}) ", limits, re.MULTILINE):
        return None if found[1] == "unlimited" else int(found[1])
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    return None if hard == resource.RLIM_INFINITY else hard


def read_disks(folders: Iterable[str]) -> tuple[Disk, ...]:
    disks: dict[int, Disk] = {}
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            usage = os.statvfs(folder)
            free, total = usage.f_bavail * usage.f_frsize, usage.f_blocks * usage.f_frsize
            disk = Disk(folder, free, bool(usage.f_flag & os.ST_RDONLY), total)
            disks.setdefault(os.stat(folder).st_dev, disk)
    return tuple(disks.values())


def nccl_pins() -> dict[str, int]:
    files = {"~/.nccl.conf": Path.home() / ".nccl.conf", "/etc/nccl.conf": host.host_path("/etc/nccl.conf")}
    indexes = {name: host.setting("NCCL_IB_GID_INDEX", [file]) or "" for name, file in files.items()}
    return {name: int(index) for name, index in indexes.items() if re.fullmatch(r"[0-9]{1,4}", index)}

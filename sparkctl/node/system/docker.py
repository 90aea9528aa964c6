"""Whether Docker answers this user, and can give a container the GPU."""

import grp
import os
import pwd
import re
import shutil

from sparkctl.node import files, host
from sparkctl.wire.system import Docker

DEADLINE = 4.0
TOOLKIT = ("nvidia-ctk", "nvidia-container-runtime-hook")


def read() -> Docker:
    # `docker info` would run every plugin of the client first.
    output = host.run(
        ["docker", "version", "--format", "{{.Server.Version}} {{.Server.Arch}}"], timeout=DEADLINE
    )
    if output.code != 0:
        stale = is_listed_in_group() and grp.getgrnam("docker").gr_gid not in (os.getgid(), *os.getgroups())
        return Docker(error=output.complaint, installed=output.code != 127, needs_new_login=stale)
    version = re.search(r"\d[\w.]*", output.out)
    processor = next(iter(output.out.split()[1:2]), None)
    has_toolkit = any(shutil.which(name, path=host.search_path()) for name in TOOLKIT)
    return Docker(version[0] if version else None, has_toolkit=has_toolkit, processor=processor)


def is_listed_in_group() -> bool:
    try:
        return pwd.getpwuid(os.getuid()).pw_name in grp.getgrnam("docker").gr_mem
    except KeyError:
        return False


def data_folder() -> str:
    settings = files.read_json(host.host_path("/etc/docker/daemon.json"))
    named = settings.get("data-root") if isinstance(settings, dict) else None
    return str(host.host_path(named if isinstance(named, str) else "/var/lib/docker"))

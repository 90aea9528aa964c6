"""Whether Docker answers this user, and can give a container the GPU."""

import re
import shutil

from sparkctl.node import files, host
from sparkctl.wire.system import Docker

DEADLINE = 4.0
TOOLKIT = ("nvidia-ctk", "nvidia-container-runtime-hook")


def read() -> Docker:
    # `docker info` would run every plugin of the client first.
    output = host.run(["docker", "version", "--format", "{{.Server.Version}}"], timeout=DEADLINE)
    if output.code != 0:
        return Docker(error=output.complaint, installed=output.code != 127)
    version = re.search(r"\d[\w.]*", output.out)
    has_toolkit = any(shutil.which(name, path=host.search_path()) for name in TOOLKIT)
    return Docker(version[0] if version else None, has_toolkit=has_toolkit)


def data_folder() -> str:
    settings = files.read_json(host.host_path("/etc/docker/daemon.json"))
    named = settings.get("data-root") if isinstance(settings, dict) else None
    return str(host.host_path(named if isinstance(named, str) else "/var/lib/docker"))

"""A home's systemd unit: where it is, and how to start it. The CLI asks when no daemon answers."""

import json
import os
import zlib
from pathlib import Path
from typing import NamedTuple

from sparkctl.errors import SparkctlError
from sparkctl.home import Home
from sparkctl.node import host
from sparkctl.node.detach import user_manager
from sparkctl.node.waiting import wait_until

# Longer than the units' own time limits for a stop and a start.
DEADLINE = 60.0


class Service(NamedTuple):
    home: Home
    system: bool

    @classmethod
    def installed(cls, home: Home) -> "Service | None":
        return next((service for service in (cls(home, False), cls(home, True)) if service.is_ours), None)

    @property
    def name(self) -> str:
        if self.home.state == Path.home() / ".local/state/sparkctl":
            return "sparkctl.service"
        return f"sparkctl-daemon-{zlib.crc32(os.fsencode(self.home.state)):08x}.service"

    @property
    def file(self) -> Path:
        folder = Path("/etc/systemd/system") if self.system else Path.home() / ".config/systemd/user"
        return folder / self.name

    @property
    def heading(self) -> str:
        """Return the unit's first line, which tells our unit from one that somebody else wrote."""
        return f"# Written by `sparkctl daemon install` for {json.dumps(str(self.home.state))}."

    @property
    def is_ours(self) -> bool:
        return (host.read(self.file) or "").startswith(self.heading)

    @property
    def is_enabled(self) -> bool:
        return any(self.file.parent.glob(f"*.wants/{self.name}"))

    def main_pid(self) -> int:
        return int(self.show("MainPID") or 0)

    def show(self, setting: str) -> str:
        return self.systemctl("show", "--value", f"--property={setting}", self.name).out.strip()

    def systemctl(self, *words: str, sudo: bool = False) -> host.Output:
        argv = ["systemctl", "--system" if self.system else "--user", "--no-ask-password", *words]
        env = {} if "XDG_RUNTIME_DIR" in os.environ else user_manager()
        return host.run(["sudo", "-n", *argv] if sudo else argv, timeout=DEADLINE, env=env)

    def start(self) -> None:
        """Start the unit, and return when the daemon listens."""
        if not self.system or os.getuid() == 0:
            started = self.systemctl("start", self.name)
        elif self._comes_up_by_itself():
            return
        else:
            started = self.systemctl("start", self.name, sudo=True)
        if started.code != 0:
            raise SparkctlError(f"cannot start {self.name}: {started.complaint}")

    def _comes_up_by_itself(self) -> bool:
        wait_until(lambda: self.show("ActiveState") not in ("activating", "deactivating"), DEADLINE / 4)
        return self.show("ActiveState") == "active"

"""One control group in every hierarchy at once, which is what systemd and Docker in a node expect."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.waiting import wait_until

MOUNT_POINT = Path("/sys/fs/cgroup")


def hierarchies():
    """Yield the controllers ("" for version 2), mount point and our own group, for each hierarchy."""
    only_version_2 = (MOUNT_POINT / "cgroup.controllers").exists()
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        folder = "" if only_version_2 else controllers.removeprefix("name=") or "unified"
        if (MOUNT_POINT / folder / "cgroup.procs").exists():
            yield controllers, MOUNT_POINT / folder, group.lstrip("/")


@dataclass(frozen=True)
class Cgroup:
    folders: dict[str, Path]  # by controllers

    @classmethod
    def own(cls):
        return cls({controllers: mount / group for controllers, mount, group in hierarchies()})

    def __truediv__(self, name):
        return Cgroup({controllers: folder / name for controllers, folder in self.folders.items()})

    @property
    def unified(self):
        return self.folders[""]

    def create(self):
        for controllers, folder in self.folders.items():
            folder.mkdir(exist_ok=True)
            if controllers == "cpuset":  # a new one has no CPUs, and takes no process until it has
                for setting in ("cpuset.cpus", "cpuset.mems"):
                    (folder / setting).write_text((folder.parent / setting).read_text())
        return self

    def weigh_as(self, processes):
        """A busy machine gives a whole group the time of one process, unless it is told otherwise."""
        for folder in self.folders.values():
            for setting, usual in (("cpu.shares", 1024), ("cpu.weight", 100)):
                if (folder / setting).exists():
                    (folder / setting).write_text(str(usual * processes))

    def command(self, argv):
        """A command line that runs `argv` inside this group."""
        script = 'until [ "$1" = -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
        return ["sh", "-c", script, "sh", *self.folders.values(), "--", *argv]

    def freeze(self, frozen):
        (self.unified / "cgroup.freeze").write_text(str(int(frozen)))
        wait_until(lambda: self._reports(f"frozen {int(frozen)}"), f"{self.unified} to freeze or thaw")

    def destroy(self):
        """Kill every process in the group, and remove it with all the groups inside it."""
        if self.unified.exists():
            (self.unified / "cgroup.kill").write_text("1")
        wait_until(self._remove_empty_groups, f"{self.unified} to empty")

    def _reports(self, event):
        return event in (self.unified / "cgroup.events").read_text().splitlines()

    def _remove_empty_groups(self):
        for folder in self.folders.values():
            for group, _, _ in os.walk(folder, topdown=False):
                with suppress(OSError):
                    os.rmdir(group)
        return not any(folder.exists() for folder in self.folders.values())

"""A node as a computer: a disk, a power switch, cables and a console. It knows nothing of Sparks."""

import json
import signal
import subprocess
import sys
from pathlib import Path

from tests.lab import cgroups, commands, network
from tests.lab.errors import LabError
from tests.lab.pieces import node_root
from tests.support.waiting import DEADLINE, wait_until

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# No namespace holds these in: with them, root in a node could reach the real clock, modules or devices.
CONFINED = ("/usr/bin/setpriv", "--bounding-set", "-sys_time,-sys_module,-sys_rawio,-syslog")
KERNEL_FOLDERS = ("/proc", "/sys", "/dev", "/run")


class Machine:
    def __init__(self, name, folder, cgroup):
        self.name = name
        self.folder = folder
        self.disk = folder / "disk"
        self.networks = network.NETWORKS
        self.configure_network = None
        """Called with the name before each boot, for a system that gives itself its addresses."""
        self._binds = []
        self._cgroup = cgroup
        self._process = None
        self._pulled_cables = set()
        for part in ("disk", "changes", "overlay-work"):
            (folder / part).mkdir(parents=True)
        layers = f"lowerdir={node_root.PIECE.path},upperdir={folder}/changes,workdir={folder}/overlay-work"
        commands.run(["mount", "-t", "overlay", "-o", layers, name, self.disk])

    def attach(self, source, target):
        """Make a folder of the hub part of the disk, for what cannot live on an overlay in memory."""
        source.mkdir(parents=True, exist_ok=True)
        self.path(target).mkdir(parents=True, exist_ok=True)
        commands.run(["mount", "--bind", source, self.path(target)])

    def share(self, source, target, options="ro"):
        """Show a file or folder of the hub inside the node, from the next boot on."""
        self._binds.append((source, target, options))

    @property
    def powered(self):
        return self._process is not None

    @property
    def halted(self):
        """Whether the system has shut itself down."""
        return self.powered and self._process.poll() is not None

    @property
    def asked_to_reboot(self):
        """reboot(2) in a PID namespace ends its init as if by SIGHUP."""
        return self.halted and self._process.returncode == -signal.SIGHUP

    def power_on(self):
        network.connect(self.name, self.networks, with_addresses=not self.configure_network)
        if self.configure_network:
            self.configure_network(self.name)
        network.set_cables(self.name, self.networks, self._pulled_cables)
        network.forget_neighbour(self.name)
        plan = {
            "name": self.name,
            "root": self.disk,
            "cgroups": {controllers: mount for controllers, mount, _ in cgroups.hierarchies()},
            "binds": self._binds,
            "init": [*CONFINED, "/lib/systemd/systemd"],
        }
        boot = [
            *("nsenter", f"--net=/run/netns/{self.name}"),
            *("unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--kill-child"),
            *(sys.executable, "-I", "-S", Path(__file__).with_name("boot.py"), json.dumps(plan, default=str)),
        ]
        self._cgroup.create()
        (self._cgroup / "console").create()
        with (self.folder / "console.log").open("ab") as console:
            self._process = subprocess.Popen(
                (self._cgroup / "system").create().command(boot),
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                env={"PATH": PATH},
                start_new_session=True,
            )
        wait_until(self._systemd_listens, f"systemd on {self.name}")
        if self.run(["systemctl", "is-system-running", "--wait"]).stdout.strip() != "running":
            failed = self.run(["systemctl", "status", "--state=failed", "--full"]).stdout
            raise LabError(f"{self.name} booted with failed units:\n{failed}")

    def power_off(self):
        """Cut the power. The cables go first, so that no peer hears its connections close."""
        if not self.powered:
            return
        network.set_cables(self.name, self.networks, self.networks)
        self._cgroup.destroy()
        self._process.wait()
        self._process = None
        network.disconnect(self.name)

    def freeze(self, frozen):
        self._cgroup.freeze(frozen)

    def pull_cables(self, networks):
        """From now on, and across boots, exactly these cables are out."""
        self._pulled_cables = set(networks)
        if self.powered:
            network.set_cables(self.name, self.networks, self._pulled_cables)
            network.forget_neighbour(self.name)

    def discard(self):
        self.power_off()
        commands.run(["umount", "--lazy", self.disk])

    def path(self, path):
        """A file of the node as the hub sees it. What is on the disk can be read with the power off."""
        in_memory = any(Path(path).is_relative_to(folder) for folder in KERNEL_FOLDERS)
        root = Path(f"/proc/{self._init_pid()}/root") if in_memory else self.disk
        return root / Path(path).relative_to("/")

    def run(self, argv, input=None, timeout=DEADLINE):
        """Run a command as root, as at the console. What it leaves behind freezes and dies with the node."""
        enter = ["nsenter", "--all", "--target", self._init_pid(), *CONFINED, "env", "-i", f"PATH={PATH}"]
        command = (self._cgroup / "console").command([*enter, "LANG=C.UTF-8", *argv])
        done = commands.run(command, input, check=False, timeout=timeout)
        done.args = argv  # the way in would drown a failing test's report
        return done

    def _init_pid(self):
        if not self.powered or self.halted:
            raise LabError(f"{self.name} is off. Its console:\n{(self.folder / 'console.log').read_text()}")
        pid = self._process.pid
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()

    def _systemd_listens(self):
        pid = self._init_pid()
        try:
            return pid and Path(f"/proc/{pid}/root/run/systemd/private").exists()
        except OSError:
            return False

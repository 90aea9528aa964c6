"""Fits the simulator's hardware model and stand-in programs into a node."""

import shutil
import sys

from sparkctl.sim.standins import programs
from sparkctl.sim.standins.hardware import Hardware
from sparkctl.sim.standins.state import INTERFACES
from tests.lab import network, system
from tests.lab.commands import run
from tests.lab.pieces.dependencies import CHECKOUT, node_python_version

# Paths inside a node and its containers.
CODE = "/opt/lab/code"
HARDWARE = "/opt/lab/hardware"
PYTHON = f"/usr/bin/python{node_python_version()}"  # `python3` is itself a stand-in

RAILS = {hca: rail for hca, name in INTERFACES.items() for rail in network.RAILS if rail.interface == name}

FAKE_FILES = (
    "/proc/cmdline",
    "/proc/driver",
    "/proc/meminfo",
    "/proc/sys/kernel/osrelease",
    "/proc/sys/kernel/random/boot_id",
    "/sys/class/infiniband",
)

# Only a command that makes a container pays for Python.
DOCKER_WRAPPER = f"""\
#!/bin/sh
case "$1 $2" in
run\\ * | create\\ * | "container run" | "container create")
    exec {PYTHON} -IS {CODE}/docker_wrapper.py {HARDWARE} "$@" ;;
esac
exec /usr/bin/docker "$@"
"""

# A real write to drop_caches has taken effect when it returns. Here the hub obeys it a moment later,
# so sudo waits for that on its way out.
SETTLE = f"""\
#!/bin/sh
for attempt in $(seq 500); do
    [ -s /proc/sys/vm/drop_caches ] || [ -s /proc/sys/vm/compact_memory ] || break
    sleep 0.01
done
exec flock {HARDWARE}/state.lock true
"""
SETTLE_AFTER_SUDO = "session optional pam_exec.so quiet type=close_session /opt/lab/settle\n"


def copy_code(target):
    """Copy what nodes import: their users may not be able to read the checkout, nor to cache bytecode."""
    no_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(CHECKOUT / "sparkctl/sim/standins", target / "sparkctl/sim/standins", ignore=no_bytecode)
    for file in ("sparkctl/__init__.py", "sparkctl/sim/__init__.py"):
        shutil.copy(CHECKOUT / file, target / file)
    shutil.copy(CHECKOUT / "tests/lab/docker_wrapper.py", target)
    run(["chmod", "--recursive", "a+rX", target])
    run([sys.executable, "-m", "compileall", "-q", target])


def write_programs(folder, names):
    programs.install(folder, HARDWARE, names, python=PYTHON, package_parent=CODE)


def fit(machine, code, new=None):
    """Return the node's hardware model, which the caller must keep ticking."""
    name, disk = machine.name, machine.disk
    cabling = {hca: rail.address(name) for hca, rail in RAILS.items()}
    if new:
        cabling = dict.fromkeys(new.cables(name))
    address = network.MANAGEMENT.address(name)
    hardware = Hardware.create(machine.folder / "hardware", name, address, cabling, any_user=True)
    machine.share(code, CODE)
    machine.share(hardware.folder, HARDWARE, "rw")
    machine.share(hardware.root / "proc/sys/vm", "/proc/sys/vm", "rw")
    for path in FAKE_FILES:
        machine.share(hardware.root / path.lstrip("/"), path)
    write_programs(machine.path("/usr/local/bin"), [*programs.ENGINES, "nvidia-smi", "python3"])
    system.write(disk, "/usr/local/bin/docker", DOCKER_WRAPPER, 0o755)
    system.write(disk, "/usr/local/bin/nvidia-ctk", "#!/bin/sh\n", 0o755)
    system.write(disk, "/opt/lab/settle", SETTLE, 0o755)
    with machine.path("/etc/pam.d/sudo").open("a") as pam:
        pam.write(SETTLE_AFTER_SUDO)
    return hardware

"""Builds a simulated Spark's folder, and the sparkctl home that points at the Sparks."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from .network import PLUG_PORT, PORT, plug_address
from .plugs import PLUGS, SECRET
from .spark import USER, Spark
from .standins import models, programs
from .standins.docker.images import Images
from .standins.hardware import Hardware
from .standins.state import INTERFACES

_IP = """\
#!/bin/sh
case "$*" in
"-j addr" | "-j addr show" | "-j address" | "-j address show" | "-json address show") exec cat {answer} ;;
esac
exec "${{0%/*}}/.ip" "$@"
"""
_JOURNALCTL = """\
#!/bin/sh
[ -z "${{SUDO_UID-}}" ] && grep -q '"no-journal"' {state} && exit 0
case " $* " in
*" --dmesg "* | *" _TRANSPORT=kernel "*) exec cat {log} ;;
esac
exit 1
"""
# So that nothing can reach this machine's own service manager.
_NO_SYSTEMD = """\
#!/bin/sh
echo "System has not been booted with systemd as init system (PID 1). Can't operate." >&2
exit 1
"""


def build_spark(
    folder: Path, address: str, cabling: dict[str, str | None], wires: dict[str, int], neighbours: list[Path]
) -> None:
    with Hardware.create(folder, folder.name, address, cabling, neighbours=neighbours).edit() as built:
        built["wires"] = wires
        if not any(cabling.values()):
            built["mtus"] = dict.fromkeys(cabling, 1500)
    tools, home = folder / "bin", folder / "home"
    programs.install(tools, folder.parent, [*programs.ENGINES, *programs.TOOLS, "boot.py", "python3"])
    programs.write_executable(tools / "ip", _IP.format(answer=shlex.quote(str(folder / "ip.json"))))
    state, log = (shlex.quote(str(folder / name)) for name in ("state.json", "root/var/log/kernel"))
    programs.write_executable(tools / "journalctl", _JOURNALCTL.format(state=state, log=log))
    for name in ("sync", "nvidia-ctk", "nmcli", "rdma"):
        programs.write_executable(tools / name, "#!/bin/sh\n")
    programs.write_executable(tools / "systemd-run", _NO_SYSTEMD)
    _prepare_for_root(folder, cabling)
    programs.install(home / "flare", folder.parent, ["flare"])
    models.provision(home)
    Images(folder).provision()


def _prepare_for_root(folder: Path, cabling: dict[str, str | None]) -> None:
    """Add what `setup` and `fabric apply` use. They look for their tools under the Spark's own root alone."""
    root = folder / "root"
    for name in (
        "etc/sudoers.d",
        "etc/sysctl.d",
        "etc/systemd/system",
        "etc/netplan",
        "usr/local/sbin",
        "var/lib",
    ):
        (root / name).mkdir(parents=True, exist_ok=True)
    for name in ("", "usr", "usr/local", "usr/local/sbin"):  # whatever the umask
        (root / name).chmod(0o755)
    (root / "etc/sudoers").write_text("@includedir /etc/sudoers.d\n")
    (root / "usr/sbin").symlink_to(folder / "bin")
    words = [
        "env",
        f"PYTHONPATH={programs.PACKAGE_PARENT}",
        sys.executable,
        "-m",
        "sparkctl.sim.netplan",
        str(folder),
    ]
    programs.write_executable(folder / "bin/netplan", f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    entry = "    {}:\n      addresses: [{}/24]\n      mtu: 9000\n"
    if entries := [entry.format(INTERFACES[hca], address) for hca, address in cabling.items() if address]:
        (root / "etc/netplan/40-cx7.yaml").write_text(
            "".join(["network:\n  version: 2\n  ethernets:\n", *entries])
        )


def write_home(home: Path, keys: Path, sparks: list[Spark], plugs: Sequence[str] = ()) -> None:
    def quoted(path: Path) -> str:
        return '"' + str(path).replace("%", "%%") + '"'

    home.mkdir(exist_ok=True)
    names = ", ".join(spark.name for spark in sparks)
    (home / "cluster.yaml").write_text(f"nodes: [{names}]\nssh_config: ./ssh_config\n")
    if plugs:
        _write_plugs(home, sparks, plugs)
    hosts = "".join(
        f"Host {spark.name}\n"
        f"    HostName {spark.address}\n"
        f"    Port {PORT}\n"
        f"    User {USER}\n"
        f"    IdentityFile {quoted(keys / 'client')}\n"
        "    IdentitiesOnly yes\n"
        f"    UserKnownHostsFile {quoted(keys / 'known_hosts')}\n"
        "    StrictHostKeyChecking yes\n\n"
        for spark in sparks
    )
    (home / "ssh_config").write_text(hosts)


def _write_plugs(home: Path, sparks: list[Spark], plugs: Sequence[str]) -> None:
    (home / "plug.key").touch(0o600)
    (home / "plug.key").write_text(f"{SECRET}\n")
    lines = [
        "ssh_config: ./ssh_config",
        "# Far too short for real Sparks.",
        "power: {after: 5s, off_for: 3s}",
        "nodes:",
    ]
    for spark, kind in zip(sparks, plugs, strict=True):
        setting = PLUGS[kind].setting(f"http://{plug_address(spark.address)}:{PLUG_PORT}", "./plug.key")
        lines += [f"  - name: {spark.name}", f"    power: {json.dumps(setting)}"]
    (home / "cluster.yaml").write_text("\n".join([*lines, ""]))

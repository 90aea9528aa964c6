"""Builds a simulated Spark's folder, and the sparkctl home that points at the Sparks."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from .network import PLUG_PORT, PORT, plug_address
from .plugs import PLUGS, SECRET
from .spark import USER, Spark
from .standins import models, programs
from .standins.docker.images import Images
from .standins.hardware import Hardware

_IP = """\
#!/bin/sh
case "$*" in
"-j addr" | "-j addr show" | "-j address" | "-j address show" | "-json address show") exec cat {answer} ;;
esac
echo "ip: a simulated Spark answers only 'ip -j addr'" >&2
exit 1
"""
_JOURNALCTL = """\
#!/bin/sh
grep -q '"no-journal"' {state} && exit 0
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


def build_spark(folder: Path, address: str, cabling: dict[str, str | None], neighbours: list[Path]) -> None:
    Hardware.create(folder, folder.name, address, cabling, neighbours=neighbours)
    tools, home = folder / "bin", folder / "home"
    programs.install(tools, folder.parent, [*programs.ENGINES, *programs.TOOLS, "boot.py", "python3"])
    programs.write_executable(tools / "ip", _IP.format(answer=shlex.quote(str(folder / "ip.json"))))
    state, log = (shlex.quote(str(folder / name)) for name in ("state.json", "root/var/log/kernel"))
    programs.write_executable(tools / "journalctl", _JOURNALCTL.format(state=state, log=log))
    for name in ("sync", "nvidia-ctk"):
        programs.write_executable(tools / name, "#!/bin/sh\n")
    for name in ("systemd-run", "loginctl"):
        programs.write_executable(tools / name, _NO_SYSTEMD)
    programs.install(home / "flare", folder.parent, ["flare"])
    models.provision(home)
    Images(folder).provision()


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

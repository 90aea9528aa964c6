"""Installs and removes the daemon's systemd unit on this machine."""

import getpass
import os
import subprocess
import sys
import time
from collections.abc import Callable

from sparkctl.config.cluster import LOCAL
from sparkctl.config.files import load_cluster
from sparkctl.daemon.service import Service
from sparkctl.daemon.survival import NO_LINGER, WITHOUT_SYSTEMD, has_systemd
from sparkctl.errors import Refused, SparkctlError
from sparkctl.node import host
from sparkctl.node.detach import lingers
from sparkctl.node.waiting import wait_until
from sparkctl.setup.unit import unit_text

PASSWORD_DEADLINE = 300.0
LOG_LINES = 8


def unit_for(service: Service) -> str:
    """Return the unit's text, or refuse if it cannot be installed."""
    if os.getuid() == 0 and "SUDO_USER" in os.environ:
        raise Refused(
            "run this as yourself, not with sudo: the daemon needs your keys and your configuration"
        )
    load_cluster(service.home)
    if os.path.lexists(service.file) and not service.is_ours:
        raise Refused(f"{service.file} was not written for this user and home; move it away first")
    if (other := Service.installed(service.home)) and other != service:
        raise Refused(f"{other.file} is installed; remove it first with `sparkctl daemon install --undo`")
    return unit_text(service)


def install(service: Service, text: str, stop_daemon: Callable[[], object]) -> list[str]:
    """Returns what the owner should know. If the daemon does not come up, the unit is put back as it was."""
    if not has_systemd():
        raise Refused(WITHOUT_SYSTEMD)
    if service.system:
        _get_root(service)
    notes = _linger(service)
    if not wait_until(lambda: service.systemctl("show-environment").code == 0, 5.0):
        complaint = service.systemctl("show-environment").complaint
        raise Refused(f"cannot reach your systemd: {complaint}; log in as this user, or use --system")
    service.home.make_state()
    before, since = service.file.read_text() if service.is_ours else None, time.time()
    try:
        _write(service, text)
        _systemctl(service, "enable", str(service.file))
        stop_daemon()
        _systemctl(service, "restart", service.name)
    except SparkctlError as error:
        said = _last_lines(service, since)
        if before:
            _write(service, before)
            _systemctl(service, "restart", "--no-block", service.name)
        elif service.is_ours:
            remove(service)
        headline = f"cannot install {service.name}, and the workloads run on"
        raise SparkctlError(f"{headline}: {error}{said}") from error
    return notes


def remove(service: Service) -> None:
    if service.system:
        _get_root(service)
    if service.show("ActiveState") not in ("inactive", "failed"):
        _systemctl(service, "stop", service.name)
    _systemctl(service, "disable", service.name)
    _run(service, "rm", "-f", "--", str(service.file))
    _systemctl(service, "daemon-reload")


def _linger(service: Service) -> list[str]:
    on_a_node = any(node.destination == LOCAL for node in load_cluster(service.home).nodes)
    if lingers() or (service.system and not on_a_node):
        return []
    enable = ["loginctl", "--no-ask-password", "enable-linger", getpass.getuser()]
    if any(_try(*argv).returncode == 0 for argv in (enable, ["sudo", "-n", *enable])):
        return ["Linger is now on, so your systemd runs without a login."]
    if on_a_node:
        raise Refused(
            "the ranks on this machine would end when you log out, because linger is off; "
            "run `sparkctl setup` or `sudo loginctl enable-linger $USER`, and then this again"
        )
    return [f"warning: {NO_LINGER}"]


def _get_root(service: Service) -> None:
    """Let sudo ask for its password on the terminal, so that the commands that follow need none."""
    if os.getuid() == 0 or _try("sudo", "-n", "true").returncode == 0:
        return
    if not sys.stdin.isatty() or _try("sudo", "-v").returncode != 0:
        raise Refused(f"{service.file} needs sudo; run this in a terminal, as a user who has it")


def _write(service: Service, text: str) -> None:
    # The umask is set, since whoever runs the CLI must be able to read a system unit.
    script = 'umask 022 && mkdir -p "${1%/*}" && cat >"$1.new" && mv "$1.new" "$1"'
    _run(service, "sh", "-c", script, "sh", str(service.file), text=text)
    _systemctl(service, "daemon-reload")


def _systemctl(service: Service, *words: str) -> None:
    if service.system:
        _run(service, "systemctl", *words)
    elif (done := service.systemctl(*words)).code != 0:
        raise SparkctlError(f"`systemctl --user {' '.join(words)}` failed: {done.complaint}")


def _run(service: Service, *argv: str, text: str = "") -> None:
    done = _try(*(["sudo", "-n"] if service.system and os.getuid() else []), *argv, text=text)
    if done.returncode:
        raise SparkctlError(" ".join(done.stderr.split()) or f"{argv[0]} exited with {done.returncode}")


def _try(*argv: str, text: str = "") -> subprocess.CompletedProcess[str]:
    """Run a command on this terminal, for which sudo remembers the password. `host.run` would leave it."""
    try:
        return subprocess.run(argv, input=text, capture_output=True, text=True, timeout=PASSWORD_DEADLINE)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 1, "", str(error))


def _last_lines(service: Service, since: float) -> str:
    unit = f"{'--unit' if service.system else '--user-unit'}={service.name}"
    argv = ["journalctl", unit, f"--since=@{since:.0f}", f"--lines={LOG_LINES}", "--output=cat", "--quiet"]
    return "".join(f"\n  {line}" for line in host.run(argv, timeout=10).out.splitlines())

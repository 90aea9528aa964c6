"""All that `setup` does as root on a node. Each step may be repeated.

This file is sent through sudo's input and imports only the standard library, so that root runs nothing
that the node's user could have altered.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(os.environ.get("SPARKCTL_HOST_ROOT") or "/")
HELPER = ROOT / "usr/local/sbin/sparkctl-helper"
HELPER_MARK = "# sparkctl-helper:"
RULES = ROOT / "etc/sudoers.d"
# For each user, the steps that were taken, so that `--undo` leaves alone what was there before.
RECEIPTS = ROOT / "var/lib/sparkctl-setup"
PATH = ":".join(
    str(ROOT / one) for one in ("usr/local/sbin", "usr/local/bin", "usr/sbin", "usr/bin", "sbin", "bin")
)

FEEDER = ROOT / "usr/local/sbin/sparkctl-watchdog"
FEEDER_UNIT = ROOT / "etc/systemd/system/sparkctl-watchdog.service"
FEEDER_NOTES = ROOT / "var/lib/sparkctl-watchdog"
UNIT_TEXT = """\
# Written by `sparkctl setup --watchdog`.
[Unit]
Description=Feed the hardware watchdog while processes can be started
Before=ssh.service
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/local/sbin/sparkctl-watchdog /dev/watchdog0 /var/lib/sparkctl-watchdog
StateDirectory=sparkctl-watchdog
Restart=on-failure
RestartSec=2
OOMScoreAdjust=-1000
Nice=-20

[Install]
WantedBy=multi-user.target
"""
PANIC_FILE = ROOT / "etc/sysctl.d/90-sparkctl.conf"
KERNEL = ROOT / "proc/sys/kernel"
# Not hung_task_panic, which a slow disk trips.
PANIC_SETTINGS = {"panic": 15, "panic_on_oops": 1, "softlockup_panic": 1}
WATCHDOG_STEPS = ("watchdog", "panic")


class Problem(Exception):
    pass


def rule_file(uid: int) -> Path:
    """Name the rule's file late in the alphabet, because the last rule that matches wins."""
    return RULES / f"zz-sparkctl-{uid}"


def rule_text(user: str, uid: int) -> str:
    who = user if re.fullmatch(r"[a-z_][a-z0-9_.-]*", user) else f"#{uid}"  # sudoers reads much into a name
    return f"# Written by `sparkctl setup`.\n{who} ALL=(root) NOPASSWD: {HELPER}\n"


def check(user: str, uid: int, steps: list[str], undo: bool) -> str | None:
    """Return what would keep these steps from working, and change nothing."""

    def look() -> None:
        if "linger" in steps:
            _run("loginctl", "list-users")
        places = {"helper": HELPER, "linger": RECEIPTS, "watchdog": FEEDER_UNIT, "panic": PANIC_FILE}
        for step, folder in {"rule": RULES, **{step: file.parent for step, file in places.items()}}.items():
            if step in steps and not os.access(folder, os.W_OK):
                raise Problem(f"{folder} is missing or read-only")
        if "watchdog" in steps and not undo:
            _check_helper_place()
        if {"helper", "rule"} & set(steps) and not undo:
            _check_helper_place()
            _check_rule(rule_text(user, uid))
            _check_sudoers()

    return _problem_in(look)


def change(user: str, uid: int, steps: list[str], undo: bool, helper: str, feeder: str = "") -> str | None:
    account = _Account(user, uid)
    return _problem_in(lambda: account.undo(steps) if undo else account.prepare(steps, helper, feeder))


class _Account:
    def __init__(self, user: str, uid: int) -> None:
        self.user, self.uid = user, uid
        self.receipt = RECEIPTS / f"{self.uid}.json"

    def prepare(self, steps: list[str], helper: str, feeder: str) -> None:
        # The receipt comes first, so that a run that is cut short can be undone too.
        self._write_receipt(self._read_receipt() | set(steps))
        if "linger" in steps:
            _run("loginctl", "enable-linger", self.user)
        if "helper" in steps:
            _write_file(HELPER, helper, 0o755)
        if "rule" in steps:
            _write_file(rule_file(self.uid), rule_text(self.user, self.uid), 0o440)
            if problem := _problem_in(_check_sudoers):
                rule_file(self.uid).unlink()
                raise Problem(f"the rule was taken out again: {problem}")
        if "panic" in steps:
            _set_panic_settings()
        if "watchdog" in steps:
            _arm_watchdog(feeder)

    def undo(self, steps: list[str]) -> None:
        if "watchdog" in steps:
            _disarm_watchdog()
        if "panic" in steps:
            _put_panic_settings_back()
        if "rule" in steps:
            rule_file(self.uid).unlink(missing_ok=True)
        if "helper" in steps:
            HELPER.unlink(missing_ok=True)
        if "linger" in steps:
            _run("loginctl", "disable-linger", self.user)
        self._write_receipt(
            (self._read_receipt() - set(steps)) if set(steps) <= set(WATCHDOG_STEPS) else set()
        )

    def _read_receipt(self) -> set[str]:
        return set(json.loads(self.receipt.read_text())) if self.receipt.exists() else set()

    def _write_receipt(self, steps: set[str]) -> None:
        if steps:
            RECEIPTS.mkdir(exist_ok=True)
            _write_file(self.receipt, json.dumps(sorted(steps)), 0o644)
        elif self.receipt.exists():
            self.receipt.unlink()
            if not any(RECEIPTS.iterdir()):
                RECEIPTS.rmdir()


def _arm_watchdog(feeder: str) -> None:
    _write_file(FEEDER, feeder, 0o755)
    _write_file(FEEDER_UNIT, UNIT_TEXT, 0o644)
    # A reload of systemd can take the GPU away from running containers, and a new unit needs none.
    _run("systemctl", "enable", "--no-reload", FEEDER_UNIT.name)
    _run("systemctl", "restart", FEEDER_UNIT.name)


def _disarm_watchdog() -> None:
    if FEEDER_UNIT.exists():
        _run("systemctl", "stop", FEEDER_UNIT.name)
        _run("systemctl", "disable", "--no-reload", FEEDER_UNIT.name)
    FEEDER_UNIT.unlink(missing_ok=True)
    FEEDER.unlink(missing_ok=True)
    shutil.rmtree(FEEDER_NOTES, ignore_errors=True)


def _earlier_panic_settings() -> dict[str, str]:
    text = PANIC_FILE.read_text() if PANIC_FILE.exists() else ""
    return dict(re.findall(r"^# kernel\.(\w+) was (-?\d+)$", text, re.MULTILINE))


def _set_panic_settings() -> None:
    """The file remembers the earlier values. A delay that the owner has chosen is kept."""
    now = {name: (KERNEL / name).read_text().strip() for name in PANIC_SETTINGS if (KERNEL / name).exists()}
    earlier = now | _earlier_panic_settings()
    wanted = {name: int(earlier[name]) or PANIC_SETTINGS[name] for name in now}
    lines = (f"# kernel.{name} was {earlier[name]}\nkernel.{name} = {wanted[name]}\n" for name in now)
    _write_file(PANIC_FILE, "".join(["# Written by `sparkctl setup --watchdog`.\n", *lines]), 0o644)
    for name, value in wanted.items():
        (KERNEL / name).write_text(f"{value}\n")


def _put_panic_settings_back() -> None:
    for name, value in _earlier_panic_settings().items():
        (KERNEL / name).write_text(f"{value}\n")
    PANIC_FILE.unlink(missing_ok=True)


def _check_helper_place() -> None:
    for folder in (one for one in HELPER.resolve().parents if one.is_relative_to(ROOT)):
        if (status := folder.stat()).st_uid != ROOT.stat().st_uid or status.st_mode & 0o022:
            raise Problem(
                f"others than root may write to {folder}, and could swap the helper; "
                f"run `sudo chown root: {folder} && sudo chmod go-w {folder}` there"
            )
    if HELPER.is_symlink() or (HELPER.exists() and HELPER_MARK.encode() not in HELPER.read_bytes()):
        raise Problem(f"{HELPER} is somebody else's file; move it away")


def _check_sudoers() -> None:
    """Check the sudoers files. Without `-f`, visudo would refuse a mode of 0644, which sudo accepts."""
    _run("visudo", "-c", "-f", str(ROOT / "etc/sudoers"))


def _check_rule(text: str) -> None:
    with tempfile.NamedTemporaryFile("w") as draft:
        draft.write(text)
        draft.flush()
        _run("visudo", "-c", "-f", draft.name)


def _write_file(file: Path, text: str, mode: int) -> None:
    aside = file.with_name(f".{file.name}.new")  # sudo skips a name with a dot in it
    with aside.open("w") as draft:
        os.fchmod(draft.fileno(), mode)
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    aside.replace(file)


def _run(tool: str, *arguments: str) -> None:
    if (program := shutil.which(tool, path=PATH)) is None:
        raise Problem(f"{tool} is not installed")
    done = subprocess.run([program, *arguments], input="", capture_output=True, text=True, timeout=30)
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).split())
        raise Problem(f"`{tool} {' '.join(arguments)}` says: {said}")


def _problem_in(work: Callable[[], None]) -> str | None:
    os.umask(0o022)
    try:
        work()
    except (Problem, OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return None

"""The watchdog's feeder, with a pipe for its device, and its installation, under a root of the test's own."""

import dataclasses
import errno
import hashlib
import os
import runpy
import subprocess
import sys
import types
from pathlib import Path

import pytest

from sparkctl.node import host
from sparkctl.node.system import protection
from sparkctl.setup import as_root, steps
from sparkctl.setup.account import Account
from sparkctl.wire.system import Protection
from tests.support.waiting import wait_until

FEEDER = Path(as_root.__file__).with_name("sparkctl-watchdog")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv(host.ROOT_VARIABLE, str(tmp_path))
    for name in (
        "FEEDER",
        "FEEDER_UNIT",
        "FEEDER_NOTES",
        "PANIC_FILE",
        "KERNEL",
        "RECEIPTS",
        "HELPER",
        "RULES",
    ):
        monkeypatch.setattr(as_root, name, place := host.host_path(str(getattr(as_root, name))))
        place.parent.mkdir(parents=True, exist_ok=True)
    for folder in (as_root.FEEDER_NOTES, as_root.KERNEL / "random", tmp_path / "bin"):
        folder.mkdir(parents=True)
    (as_root.KERNEL / "random/boot_id").write_text("first\n")
    (tmp_path / "bin/systemctl").write_text(f'#!/bin/sh\necho "$*" >>"{tmp_path}/systemctl.log"\n')
    (tmp_path / "bin/systemctl").chmod(0o755)
    monkeypatch.setattr(as_root, "PATH", str(tmp_path / "bin"))
    return tmp_path


class Device:
    def __init__(self, root):
        self.path, self.probe, self.got = root / "watchdog0", root / "true", b""
        os.mkfifo(self.path)
        self.probe.symlink_to("/bin/true")
        self._end = os.open(self.path, os.O_RDWR | os.O_NONBLOCK)

    def feeder(self):
        options = ["--patience", "0.6", "--probe", self.probe, "--boot-id", as_root.KERNEL / "random/boot_id"]
        return subprocess.Popen([sys.executable, "-IS", FEEDER, self.path, as_root.FEEDER_NOTES, *options])

    def read(self):
        try:
            return os.read(self._end, 65536)
        except BlockingIOError:
            return b""


def test_it_feeds_only_while_a_process_can_start_and_disarms_only_on_a_clean_stop(root):
    device, starved = Device(root), as_root.FEEDER_NOTES / "starved"
    feeder = device.feeder()
    try:
        assert set(wait_until(device.read, "food")) == set(b".")
        device.probe.unlink()
        wait_until(starved.exists, "the feeder to give up")
        wait_until(lambda: not device.read(), "the last food")
        starved.unlink()
        wait_until(lambda: starved.exists() and starved.read_text(), "another turn of the feeder")
        assert device.read() == b"" and not protection.was_reset_by_watchdog()
        feeder.kill()
        feeder.wait()
        assert device.read() == b""

        (as_root.KERNEL / "random/boot_id").write_text("second\n")
        device.probe.symlink_to("/bin/true")
        feeder = device.feeder()
        wait_until(device.read, "food after the reset")
        assert protection.was_reset_by_watchdog()
        feeder.terminate()
        assert feeder.wait() == 0 and device.read().endswith(b"V") and not starved.exists()
    finally:
        feeder.kill()
        feeder.wait()
    (as_root.KERNEL / "random/boot_id").write_text("third\n")
    assert not protection.was_reset_by_watchdog()


def test_a_device_that_another_program_holds_is_left_alone(root, capsys):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    feeder = runpy.run_path(str(FEEDER))["Feeder"]
    names = feeder.run.__globals__
    names["os"] = types.SimpleNamespace(open=busy, O_WRONLY=os.O_WRONLY)
    names["signal"] = types.SimpleNamespace(
        pthread_sigmask=lambda *_: None, SIG_BLOCK=0, SIGTERM=15, SIGINT=2
    )
    boot_id = as_root.KERNEL / "random/boot_id"
    feeder(types.SimpleNamespace(device=root / "none", notes=root, boot_id=boot_id)).run()
    assert "left alone" in capsys.readouterr().out


def test_setup_arms_it_without_a_reload_and_undo_puts_everything_back(root):
    def kernel():
        return {name: (as_root.KERNEL / name).read_text().strip() for name in as_root.PANIC_SETTINGS}

    def change(undo):
        umask = os.umask(0o022)
        assert as_root.change("root", 0, ["watchdog", "panic"], undo, "", steps.feeder_text()) is None
        os.umask(umask)

    for name, value in zip(as_root.PANIC_SETTINGS, ("0", "0", "1"), strict=True):
        (as_root.KERNEL / name).write_text(value)
    before = kernel()
    change(undo=False)
    change(undo=False)
    assert kernel() == {"panic": "15", "panic_on_oops": "1", "softlockup_panic": "1"}
    assert "\nkernel.panic = 15\n" in as_root.PANIC_FILE.read_text() and os.access(as_root.FEEDER, os.X_OK)
    assert f"ExecStart={protection.FEEDER} /dev/watchdog0 " in as_root.FEEDER_UNIT.read_text()
    change(undo=True)
    assert kernel() == before and not any(
        path.exists() for path in (as_root.FEEDER, as_root.FEEDER_UNIT, as_root.PANIC_FILE, as_root.RECEIPTS)
    )
    verbs = [line.rpartition(" ")[0] for line in (root / "systemctl.log").read_text().splitlines()]
    assert verbs == ["enable --no-reload", "restart"] * 2 + ["stop", "disable --no-reload"]


@pytest.mark.parametrize(
    ("found", "receipt", "needed"),
    [
        (Protection("nobody", True, 0, 0), (), ["panic", "watchdog"]),
        (Protection("another", True, 0, 0), (), ["panic"]),
        (Protection("nobody", False, 0, 0), (), ["panic"]),
        (Protection(None, True, 0, 0), (), ["panic"]),
        (Protection("sparkctl", True, 15, 1), ("panic", "watchdog"), []),
    ],
)
def test_the_steps_of_the_watchdog_are_taken_only_when_asked_for(found, receipt, needed):
    helper, feeder = (
        hashlib.sha256(text.encode()).hexdigest() for text in (steps.helper_text(), steps.feeder_text())
    )
    account = Account("ops", 1001, "h", "m", "full", True, helper, True, ("rule", *receipt), False, ())
    state = steps.SetupState(dataclasses.replace(account, protection=found, feeder=feeder), False, False)
    assert steps.steps_to_prepare(state) == [] and steps.steps_to_prepare(state, True) == needed
    assert set(steps.steps_to_undo(state, True)) == set(receipt) < set(steps.steps_to_undo(state))

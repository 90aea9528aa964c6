"""`setup --watchdog` against real systemd. Files in the node stand in for the device and for the kernel's settings."""

import pytest

from sparkctl.node.system.protection import DEVICE
from sparkctl.setup import as_root
from tests.support.waiting import wait_until

pytestmark = pytest.mark.second_hub

UNIT = as_root.FEEDER_UNIT.name
# Like the kernel's, this device is active from the first food until a `V`.
PLAY_THE_DEVICE = f"""
while sleep 0.1; do
    case $(tail -c 1 /dev/watchdog0) in .) state=active ;; *) state=inactive ;; esac
    echo $state >{DEVICE}/next && mv {DEVICE}/next {DEVICE}/state
done
"""


def fit_stand_ins(node):
    """A node's /dev and /sys/class are its own, and the real /proc/sys beneath these mounts is read-only."""
    assert not node.path("/dev/watchdog0").exists() and not node.path(DEVICE).exists()
    node.root(["sh", "-ec", f"touch /dev/watchdog0; mkdir -p {DEVICE} /run/kernel"])
    for name in as_root.PANIC_SETTINGS:
        node.path(f"/run/kernel/{name}").write_text("0\n")
    node.root(["mount", "--rbind", as_root.KERNEL / "random", "--mkdir", "/run/kernel/random"])
    node.root(["cp", as_root.KERNEL / "osrelease", as_root.KERNEL / "hostname", "/run/kernel"])
    node.root(["mount", "--rbind", "/run/kernel", as_root.KERNEL])
    assert node.root(["stat", "-f", "-c", "%T", as_root.KERNEL / "panic"]).stdout == "tmpfs\n"
    node.root(["systemd-run", "--unit", "device", "sh", "-c", PLAY_THE_DEVICE.replace("$", "$$")])
    wait_until(node.path(f"{DEVICE}/state").exists, "the stand-in device")


def test_setup_arms_the_watchdog_and_undo_disarms_it(lab, owner):
    node = lab.sparks[0]
    fit_stand_ins(node)
    node.sudo("full")

    def setup(*words):
        return owner.json("setup", node.name, "--yes", *words)

    def settings():
        return [int(node.path(f"/run/kernel/{name}").read_text()) for name in as_root.PANIC_SETTINGS]

    def systemctl(verb):
        return node.root(["systemctl", verb, UNIT], check=False).stdout.strip()

    def state():
        return node.path(f"{DEVICE}/state").read_text().strip()

    for undo in (["--watchdog", "--undo"], ["--undo"]):
        assert setup("--watchdog")["nodes"][0]["steps"][-2:] == ["panic", "watchdog"]
        assert (systemctl("is-active"), systemctl("is-enabled"), state()) == ("active", "enabled", "active")
        assert settings() == [15, 1, 1] and setup("--watchdog")["changed"] is False
        said = owner.run("preflight", "--only", "protection", "-v", exit=None).stdout
        assert "sparkctl feeds its watchdog" in said, said

        setup(*undo)

        wait_until(lambda: state() == "inactive", "the watchdog to be disarmed")
        node.path("/dev/watchdog0").write_text("")  # unlike a device, a file would keep its `V`
        assert systemctl("is-active") == "inactive" and settings() == [0, 0, 0]
        left = (as_root.FEEDER, as_root.FEEDER_UNIT, as_root.FEEDER_NOTES, as_root.PANIC_FILE)
        assert not [file for file in left if node.path(file).exists()]
        assert node.path(as_root.HELPER).exists() == ("--watchdog" in undo)

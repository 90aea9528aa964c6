"""The daemon on the head node, as a systemd service."""

import json
import shlex

import pytest

from tests.lab.head import Head
from tests.lab.terminal import converse
from tests.support.owner import http
from tests.support.waiting import wait_until

UNIT = "sparkctl.service"


def main_pid(run, *scope, unit=UNIT):
    return int(run(["systemctl", *scope, "show", "--value", "--property=MainPID", unit]).stdout)


@pytest.mark.second_hub
def test_ranks_on_the_head_outlive_every_end_of_the_user_unit_and_it_comes_back_after_a_boot(lab):
    head = Head(lab)
    node, file = head.node, f".config/systemd/user/{UNIT}"
    assert "spark-b (this machine" in head.run("init", "spark-b", "spark@spark-a").stdout
    node.root(["systemctl", "mask", "--now", "polkit"])  # with it, users may turn their own linger on
    assert "linger is off" in head.run("daemon", "install", exit=3).stderr
    assert (
        "refused the password"
        in head.run("setup", "spark-b", "--password-stdin", input="no\n", exit=3).stderr
    )
    head.run("setup", "--password-stdin", input=f"{node.password}\n")
    assert head.state() == "stopped"  # which starts a daemon outside systemd

    head.run("daemon", "install")

    node.run(["systemd-analyze", "--user", "verify", "--recursive-errors=no", file])
    first = main_pid(node.run, "--user")
    assert node.path(".local/state/sparkctl/daemon.lock").read_text() == f"{first}\n"
    assert "NoNewPrivs:\t1" in node.run(["cat", f"/proc/{first}/status"]).stdout
    assert "spark-b: dropped the page cache with the helper" in head.run("up", "qwen-tp2", "-v").stderr
    ranks = head.ranks()

    node.run(["systemctl", "--user", "stop", UNIT])
    assert http(f"http://{node.address}:8000/v1/models")
    assert head.state() == "ready" and main_pid(node.run, "--user") not in (0, first)

    # A daemon that stands still is replaced, and one that turns is not.
    node.run(["mkdir", f"{file}.d"])
    node.run(
        ["tee", f"{file}.d/quick.conf"], "[Service]\nWatchdogSec=10\nRestartSec=0\nWatchdogSignal=KILL\n"
    )
    head.run("daemon", "install")
    stuck = main_pid(node.run, "--user")
    fed = ["systemctl", "--user", "show", "--property=WatchdogTimestampMonotonic", UNIT]
    at_start = node.run(fed).stdout
    wait_until(lambda: node.run(fed).stdout != at_start, "the watchdog to be fed")
    assert main_pid(node.run, "--user") == stuck
    node.run(["kill", "-STOP", stuck])
    wait_until(lambda: main_pid(node.run, "--user") not in (0, stuck), "the watchdog")
    node.run(["rm", "-r", f"{file}.d"])
    node.run(["systemctl", "--user", "daemon-reload"])
    assert head.state() == "ready" and head.ranks() == ranks

    older = main_pid(node.run, "--user")
    head.upgrade()
    assert head.state() == "ready" and main_pid(node.run, "--user") not in (0, older)
    assert head.ranks() == ranks

    # Nobody logs in or types anything, until the model answers again.
    boot = node.run(["cat", "/proc/sys/kernel/random/boot_id"]).stdout
    node.root(["systemctl", "reboot"], check=False)
    wait_until(lambda: len(node.record("ready")) == 2, "the model to come back by itself")
    assert node.run(["cat", "/proc/sys/kernel/random/boot_id"]).stdout != boot
    assert http(
        f"http://{node.address}:8000/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}
    )
    said = head.run("events").stdout
    assert (
        "came back from a clean shutdown" in said
        and "after a clean reboot does not count as a recovery" in said
    )

    is_active = ["systemctl", "--user", "is-active", UNIT]
    head.run("daemon", "install", "--undo")
    assert not node.path(file).exists() and node.run(is_active, check=False).returncode


def test_the_system_unit_is_confined_launches_containers_on_its_own_node_and_is_upgraded_without_root(lab):
    head = Head(lab, "--home", 'my "100%" $HOME')
    node = head.node
    head.run("init", "local")
    assert "needs sudo" in head.run("daemon", "install", "--system", exit=3).stderr
    installed = json.loads(head.run("daemon", "install", "--system", "--dry-run", "--json").stdout)
    unit = installed["unit"]
    node.sudo("full")
    node.run(["install", "-D", "/etc/passwd", f"{head.options[1]}/state/state.db"])
    assert "database" in head.run("daemon", "install", "--system", exit=1).stderr
    assert not node.path(installed["file"]).exists()
    node.path(f"{head.options[1]}/state/state.db").unlink()
    node.sudo("password")

    command = shlex.join([head.program, *head.options, "daemon", "install", "--system"])
    converse(["ssh", "-tF", lab.ssh_config, node.name, command], [("password for ops", node.password)])

    node.sudo("full")
    node.root(["systemd-analyze", "verify", "--recursive-errors=no", installed["file"]])
    node.root(["systemd-analyze", "security", "--threshold=20", unit])
    in_docker = "workloads.llm.build={binary: null, image: 'ghcr.io/ggml-org/llama.cpp:server-cuda'}"
    assert "with sudo" in head.run("up", "my-llama", "--set", in_docker, "-v").stderr
    ranks = head.ranks()
    node.root(["systemctl", "restart", unit])
    assert head.state() == "ready"

    node.sudo("password")
    older = main_pid(node.root, unit=unit)
    head.upgrade()
    assert head.run("status").stderr == "" and main_pid(node.root, unit=unit) not in (0, older)
    head.run("daemon", "stop")
    assert "starting a daemon outside it" in head.run("status").stderr
    node.sudo("full")
    head.run("daemon", "install", "--undo")
    assert not node.path(installed["file"]).exists() and head.ranks() == ranks

"""`setup` against real sudo and sudoers, and the helper that it installs."""

import subprocess

import pytest

from sparkctl.node.memory import HELPER
from tests.lab import system
from tests.lab.terminal import converse
from tests.support.owner import SPARKCTL

pytestmark = pytest.mark.second_hub

PLACES = ("/etc/sudoers.d", "/usr/local/sbin", "/var/lib/sparkctl-setup", "/var/lib/systemd/linger")


def footprint(lab):
    return {
        file: file.read_bytes()
        for node in lab.sparks
        for place in PLACES
        for file in node.path(place).glob("*")
    }


def piped(owner, password, *words, exit=0):
    argv = [*SPARKCTL, "--home", owner.home, "setup", "--password-stdin", *words]
    done = subprocess.run(argv, input=f"{password}\n", capture_output=True, text=True, env=owner.env)
    assert done.returncode == exit and "Traceback" not in done.stderr, done.stderr
    return done


def helper(node, *words):
    return node.run(["sudo", "-n", HELPER, *words], check=False)


def test_setup_changes_all_nodes_or_none_can_be_repeated_and_undoes_only_its_own_work(lab, owner):
    first, second = lab.sparks
    first.linger(True)
    before = footprint(lab)

    plan = owner.json("setup", "--dry-run")
    assert [node["steps"] for node in plan["nodes"]] == [["helper", "rule"], ["linger", "helper", "rule"]]
    assert "--password-stdin" in owner.run("setup", exit=3).stderr
    second.root(["gpasswd", "--delete", second.user, "sudo"])
    assert (
        "spark-b: sudo did not run it: ops is not in the sudoers"
        in piped(owner, first.password, exit=3).stderr
    )
    first.path("/usr/local/sbin").chmod(0o777)
    assert "could swap the helper" in piped(owner, first.password, "spark-a", exit=3).stderr
    assert footprint(lab) == before
    first.path("/usr/local/sbin").chmod(0o755)
    second.root(["gpasswd", "--add", second.user, "sudo"])
    odd_password = 'it\'s "$HOME" \\n %s é'
    second.root(["chpasswd"], f"{second.user}:{odd_password}\n")

    answers = [
        ("password for spark@spark-a, ops@spark-b", first.password),
        ("for ops@spark-b: ", odd_password),
    ]
    converse([*SPARKCTL, "--home", owner.home, "setup"], answers, owner.env)

    assert owner.json("setup")["changed"] is False
    assert second.run(["sudo", "-n", "true"], check=False).returncode == 1
    assert second.root(["stat", "-c", "%U %a", HELPER]).stdout == "root 755\n"
    check_the_helper(second)

    second.path(HELPER).write_text("#!/bin/sh\n# sparkctl-helper: an older one\nexit 64\n")
    for node in lab.sparks:
        node.sudo("full")
    assert "--yes" in owner.run("setup", exit=3).stderr
    assert [node["steps"] for node in owner.json("setup", "--yes")["nodes"]] == [[], ["helper"]]

    owner.run("setup", "--undo", "--yes")
    for node in lab.sparks:
        node.path("/etc/sudoers.d/lab").unlink()
    assert footprint(lab) == before


def check_the_helper(node):
    system.write(node.machine.disk, "/usr/local/sbin/nvidia-smi", '#!/bin/sh\necho "$@"\n', 0o755)
    assert helper(node, "clock-cap", "2200").stdout == "-lgc 300,2200\n"
    node.path("/usr/local/sbin/nvidia-smi").unlink()
    for action in (["drop-caches"], ["compact"], ["kernel-log"], ["min-free", "4194304"]):
        assert helper(node, *action).returncode == 0
    assert node.record("drop_caches") and node.record("compact")
    assert helper(node, "min-free", "99999999").returncode == 64
    assert node.run(["cat", "/proc/sys/vm/min_free_kbytes"]).stdout == "4194304\n"

"""`--on` through the real OpenSSH, to a controller whose login shell is tcsh and whose sparkctl is off its PATH."""

import json
import os
import signal
import subprocess

import pytest

from tests.lab.head import Head
from tests.lab.terminal import converse
from tests.support.owner import SPARKCTL
from tests.support.waiting import DEADLINE
from tests.support.weights import checkpoint, write

pytestmark = pytest.mark.second_hub

NOTE = 'it\'s "fast" !! $HOME `id` \\ 模型'


def test_a_laptop_is_told_where_the_controller_is_and_works_through_it(lab, owner):
    head = Head(lab)
    node = head.node
    head.run("init", "spark-b", "spark@spark-a")
    head.run("up", "qwen-tp2")
    node.root(["chsh", "--shell", "/usr/bin/tcsh", node.user])
    node.path(".cshrc").write_text("echo Welcome\nsetenv SPARKCTL_ON spark-b\n")
    write(node.home / "models/spare", checkpoint())
    node.root(["chown", "-R", f"{node.user}:", node.home_path / "models/spare"])
    env = owner.env | {"SPARKCTL_HOME": str(owner.home), "TERM": "xterm"}

    def laptop(*words, exit=0, **options):
        done = subprocess.run(
            [*SPARKCTL, *words], env=env, capture_output=True, text=True, timeout=DEADLINE, **options
        )
        assert done.returncode == exit, done.stdout + done.stderr
        return done

    said = laptop("status", exit=1).stdout
    print(said)
    assert "No profile" not in said and "`sparkctl --on spark-b status`" in said
    assert "`sparkctl --on spark-b logs`" in laptop("logs").stderr

    env["SPARKCTL_ON"] = "spark-b"
    assert json.loads(laptop("status", "--json").stdout)["state"] == "ready"
    laptop("releases", "note", "1", NOTE)
    assert json.loads(head.run("releases", "--json").stdout)["releases"][0]["notes"] == [NOTE]
    there, here = head.run("up", "typo", exit=2), laptop("up", "typo", exit=2)
    assert (here.stdout, here.stderr) == (there.stdout, there.stderr)

    print(converse([*SPARKCTL, "top"], [("DISK FREE", "q")], env)[-1500:])
    converse([*SPARKCTL, "logs", "-f"], [("rank 1 on", "\x03")], env, exit=130)
    prune = [*SPARKCTL, "disk", "prune", "~/models/spare"]
    converse(prune, [(r"\[y/N\]", "n")], env, exit=3)
    print(converse(["sh", "-c", '"$@" | cat', "sh", *prune], [(r"\[y/N\]", "y")], env))
    assert not (node.home / "models/spare").exists()

    with subprocess.Popen(
        [*SPARKCTL, "logs", "-f"], env=env, stdout=subprocess.PIPE, process_group=0
    ) as following:
        assert following.stdout.readline().startswith(b"==> ")
        os.killpg(following.pid, signal.SIGINT)
        following.communicate(timeout=DEADLINE)
    assert following.returncode == 130
    assert node.run(["pgrep", "-f", "sparkctl logs"], check=False).stdout == ""

    node.inject("unplug")
    assert "cannot run the command on spark-b: SSH failed" in laptop("status", exit=1).stderr

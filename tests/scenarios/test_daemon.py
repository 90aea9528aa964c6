"""The daemon as a process: it is started by any command, outlives Ctrl-C, and may be killed at any time."""

import json
import os
import pty
import re
import signal
import stat
import subprocess
import termios

import pytest

from sparkctl.home import Home
from sparkctl.node.files import is_locked
from tests.support.gateway import free_address
from tests.support.owner import SPARKCTL
from tests.support.profiles import small
from tests.support.waiting import wait_until

COLOUR = rb"\x1b\[[0-9;]*m"


def interrupt_on_a_terminal(owner, *words, once_it_shows):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    argv, env = [*SPARKCTL, "--home", owner.home, *words], owner.env | {"TERM": "xterm"}
    command = subprocess.Popen(argv, stdout=terminal, stderr=terminal, env=env)
    os.close(terminal)
    try:
        screen = bytearray()
        while not re.search(once_it_shows, re.sub(COLOUR, b"", screen)):
            screen += os.read(reader, 65536)
        command.send_signal(signal.SIGINT)
        while b"goes on" not in screen:
            screen += os.read(reader, 65536)
        return command.wait(120)
    finally:
        command.kill()
        os.close(reader)


@pytest.mark.lab_too
def test_a_launch_outlives_ctrl_c_and_sigkill_and_a_stop_outlives_a_cut_cable(owner):
    a, b = owner.sparks
    for process in [owner.start("status") for _ in range(3)]:
        owner.finish(process)
    assert "a daemon runs already" in owner.run("daemon", "run", exit=3).stderr
    assert len(a.record("login")) == 1
    modes = [stat.S_IMODE((owner.home / "state" / name).stat().st_mode) for name in (".", "state.db")]
    assert modes == [0o700, 0o600]

    b.inject("hold-load")
    stage = rb"rank 1 +spark-b +load weights +\d+s in this stage"
    assert interrupt_on_a_terminal(owner, "up", "qwen-tp2", once_it_shows=stage) == 130
    wait_until(lambda: all(owner.pids().values()), "both ranks")
    pids, following = owner.pids(), owner.start("logs", "-f", "--json")
    assert json.loads(following.stdout.readline())["generation"] == 1
    assert owner.status()["operation"] == "up"

    owner.kill_daemon()
    assert "the daemon went away" in owner.finish(following, exit=1).stderr
    b.fix()
    assert owner.until("ready")["workloads"][0]["kv_tokens"]
    owner.kill_daemon()
    owner.until("ready")
    assert owner.pids() == pids

    piped = owner.run("restart", "--verbose").stderr
    assert "qwen on spark-b: rank 1: ready\n" in piped and "\x1b" not in piped

    b.inject("ignore-sigterm")
    b.inject("unplug")
    assert [node["state"] for node in owner.until("unknown")["nodes"]] == ["up", "unreachable"]
    assert "cannot stop qwen on spark-b" in owner.run("down", exit=1).stderr
    assert not a.running()
    b.fix("unplug")
    owner.until("stopped")
    assert owner.nothing_runs()


def test_a_dry_run_with_no_daemon_recovers_nothing_and_leaves_nothing_running(owner):
    home = Home.find(str(owner.home))
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")
    owner.run("daemon", "stop")
    owner["spark-a"].inject("kill-rank")
    owner.configure(gateway={"listen": free_address()})
    stored = home.database.read_bytes()

    plan = owner.json("up", "--dry-run")
    assert (plan["profile"], plan["start"]) == ("it", ["llm"])
    assert "the current one already" in owner.run("rollback", 1, "--dry-run", exit=3).stderr
    assert owner.json("play", "after-reboot", "--dry-run")["steps"]
    assert not is_locked(home.lock) and not home.gateway.exists()
    assert home.database.read_bytes() == stored
    assert owner.nothing_runs()

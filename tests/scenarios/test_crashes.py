"""A daemon on the head node, with a full disk under it or under a rank, and with a database that it cannot use."""

import contextlib
import os
import resource
import sqlite3
import subprocess

from tests.support.owner import SPARKCTL


def test_a_full_disk_and_an_unusable_database_are_named_and_cost_no_rank(owner):
    a, b = owner.sparks
    owner.configure(nodes=[{"name": "spark-a", "ssh": "local"}, "spark-b"])
    owner.env = a.env | {"HF_HOME": "/the/controllers/own"}

    argv = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *SPARKCTL, "--home", owner.home, "status"]
    full = subprocess.run(argv, capture_output=True, text=True, env=owner.env)
    assert full.returncode == 1
    assert "wrote nothing to" in full.stderr and "is the disk full?" in full.stderr

    assert owner.json("up", "qwen-tp2")["state"] == "ready"
    assert a.record("login") == [] and "HF_HOME" not in a.record("start")[0]["env"]

    b.inject("full-disk")
    b.inject("kill-rank")
    assert "was killed by signal 9" in owner.hears("stopping")
    owner.hears("stopped")
    owner.run("down")
    b.fix()
    assert owner.json("up")["state"] == "ready"

    pids, endpoint = owner.pids(), owner.endpoint()
    daemon = int((owner.home / "state/daemon.lock").read_text())
    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    assert "see that its disk has room" in owner.json("down", exit=1)["error"]
    resource.prlimit(daemon, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    owner.run("daemon", "stop")

    file = owner.home / "state/state.db"
    with contextlib.closing(sqlite3.connect(file)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        database.execute("PRAGMA user_version = 999")
    newer = file.read_bytes()
    assert "a newer sparkctl wrote it" in owner.run("status", exit=1).stderr
    assert file.read_bytes() == newer

    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute(f"PRAGMA user_version = {version}")
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'launches'").fetchone()
    with file.open("r+b") as damaged:
        damaged.seek((page - 1) * 4096, os.SEEK_SET)
        damaged.write(b"\xff" * 4096)
    assert (
        "it is damaged, so run `sparkctl daemon stop`, move the file away"
        in owner.run("status", exit=1).stderr
    )
    assert owner.pids() == pids and "simulated" in owner.chat_at(endpoint)

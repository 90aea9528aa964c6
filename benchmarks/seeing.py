"""`python -m benchmarks.seeing`: what `status`, `logs`, `top` and a scrape cost, on simulated Sparks."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.recovery import seconds
from sparkctl.sim.cluster import SimCluster
from tests.support.owner import DIRECT, Owner
from tests.support.screen import Terminal

TRIALS = 21
WATCHED_FOR = 10


def medians(*actions):
    """In milliseconds, and in turns, so that a busy moment falls on each alike."""
    rounds = [[seconds(action) for action in actions] for _ in range(TRIALS)]
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]


def status(owner):
    ours, floor = medians(
        lambda: owner.run("status"),
        lambda: subprocess.run([sys.executable, "-c", "import click"], check=True),
    )
    return f"`status`: {ours:.0f} ms, {ours / floor:.2f} times `import click`"


def logs(owner):
    home = owner["spark-a"].home
    (log,) = home.glob(".local/state/sparkctl-node/ranks/*/log")
    daemon = daemon_of(owner)
    (before,), held = medians(lambda: owner.run("logs")), daemon.memory_info().rss
    with log.open("ab") as file:
        for _ in range(1024):
            file.write((b"x" * 127 + b"\n") * 8192)
    (after,) = medians(lambda: owner.run("logs"))
    grown = (daemon.memory_info().rss - held) / 2**20
    return f"`logs`: {before:.0f} ms, and {after:.0f} ms after 1 GiB more; the daemon grew by {grown:.1f} MiB"


def daemon_of(owner):
    return psutil.Process(int((owner.home / "state/daemon.lock").read_text()))


def load_of(daemon):
    return f"{daemon.cpu_percent(WATCHED_FOR):.1f}% of a core, {daemon.memory_info().rss / 2**20:.0f} MiB"


def watching(owner):
    daemon = daemon_of(owner)
    yield f"the daemon at rest: {load_of(daemon)}"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    owner.configure(metrics={"listen": port}, notify=[f"json://127.0.0.1:{port}/unused"])
    owner.run("status")
    yield f"with `metrics` and `notify` set: {load_of(daemon)}"
    with Terminal(owner, "top") as top:
        top.shows("MHz")
        yield f"with `top` open: {load_of(daemon)}"
    time.sleep(WATCHED_FOR)  # until no reading is kept
    took = seconds(lambda: DIRECT.open(f"http://127.0.0.1:{port}/metrics").read())
    yield f"a scrape: {1000 * took:.0f} ms"


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        SimCluster.start(Path(folder), owner_pid=os.getpid()) as sim,
    ):
        owner = Owner(sim, 2)
        try:
            owner.run("up", "qwen-tp2")
            print(status(owner), *watching(owner), logs(owner), sep="\n")
        finally:
            owner.leave()


if __name__ == "__main__":
    main()

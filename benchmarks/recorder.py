"""What recording costs a node: `python -m benchmarks.recorder`. Exits 1 if a figure misses its target.

Two simulated Sparks run side by side, each with a model. One has the real agent and guard, and its recording is read
as the daemon reads it. The other has the same code with the recorder's start taken out. Both see this machine's own
process table, filled up to that of a busy Spark.
"""

import io
import os
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from pathlib import Path
from unittest import mock

import psutil

from benchmarks.guard import crossing, report
from sparkctl.remote import bundle
from sparkctl.sim.cluster import SimCluster
from sparkctl.wire.recording import ReadRecording
from tests.sim.agent import Agent

TRIALS = 30
SECONDS = 120
PROCESSES = 150
TARGET_PERCENT, TARGET_MB, TARGET_MB_A_DAY = 1, 5, 200


def without_the_recorder():
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(bundle.archive())) as whole, zipfile.ZipFile(buffer, "w") as cut:
        for name in whole.namelist():
            stub = b"class Recorder:\n    start = see = give_way = lambda *_: None\n"
            cut.writestr(name, stub if name.endswith("recorder/loop.py") else whole.read(name))
    return buffer.getvalue()


def start(spark, archive):
    """With bytecode in the archive, as the daemon leaves it. Compiling would add megabytes to both."""
    zipfile.ZipFile(io.BytesIO(archive)).extractall(spark.home / "source")
    buffer = io.BytesIO()
    with zipfile.PyZipFile(buffer, "w") as compiled:
        compiled.writepy(spark.home / "source/sparkctl")
        compiled.writepy(spark.home / "source/__main__.py")
    with mock.patch.object(bundle, "archive", buffer.getvalue):
        return Agent(spark)


def cost(processes):
    """Seconds of CPU with the tools that they ran, resident bytes, and bytes sent to the disk."""
    return (
        sum(sum(one.cpu_times()[:4]) for one in processes),
        sum(one.memory_info().rss for one in processes),
        sum(one.io_counters().write_bytes for one in processes),
    )


def follow(agent, until):
    after = 0
    while time.monotonic() < until:
        after = max([after, *(one.number for one in agent.ask(ReadRecording(after, 60)).entries)])


def watch(title, agents, groups, meanwhile):
    before, until = list(map(cost, groups)), time.monotonic() + SECONDS
    (reader := threading.Thread(target=follow, args=(agents[0], until))).start()
    while time.monotonic() < until:
        meanwhile()
        time.sleep(1)
    reader.join()
    after = list(map(cost, groups))
    cpu, _, written = (after[0][n] - before[0][n] - after[1][n] + before[1][n] for n in range(3))
    return [
        report(f"{title}: CPU added", cpu / SECONDS * 100, TARGET_PERCENT, "%"),
        report(f"{title}: memory added", (after[0][1] - after[1][1]) / 1e6, TARGET_MB, "MB"),
        report(f"{title}: written in a day", written / SECONDS * 86400 / 1e6, TARGET_MB_A_DAY, "MB"),
    ]


def measure(sparks):
    agents = [start(sparks[0], bundle.archive()), start(sparks[1], without_the_recorder())]
    # Each goes first in half of the rounds.
    orders = [1, -1] * (TRIALS // 2)
    delays = [[crossing(agent, "model", 90) for agent in agents[::order]][::order] for order in orders]
    for name, own in zip(("with", "without"), zip(*delays, strict=True), strict=True):
        print(
            f"the guard stops a model {name} it: median {sorted(own)[TRIALS // 2]:.0f} ms, worst {max(own):.0f}"
        )
    for agent in agents:
        agent.hold("model", 60)
        for pid in psutil.pids():
            (agent.spark.root / f"proc/{pid}").symlink_to(f"/proc/{pid}")
    guards = (int((agent.state / "guard.lock").read_text()) for agent in agents)
    groups = [
        [psutil.Process(pid), psutil.Process(one._process.pid)]
        for pid, one in zip(guards, agents, strict=True)
    ]
    print(f"{len(psutil.pids())} processes")

    def render():
        """Memory falls by 1 GiB a second for ten seconds, and comes back, twice a minute."""
        for spark in sparks:
            spark.inject(
                "memory", available=40 - (second if (second := int(time.monotonic()) % 30) <= 10 else 0)
            )

    return all(
        watch("steady", agents, groups, lambda: None) + watch("beside renders", agents, groups, render)
    )


def main():
    others = [subprocess.Popen(["sleep", str(10 * SECONDS)]) for _ in range(PROCESSES)]
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            SimCluster.start(Path(folder), 2, owner_pid=os.getpid()) as sim,
        ):
            return measure(sim.sparks)
    finally:
        for other in others:
            other.kill()
            other.wait()


if __name__ == "__main__":
    sys.exit(0 if main() else 1)

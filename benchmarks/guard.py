"""Measures the memory guard on one simulated Spark: `python -m benchmarks.guard`, from the checkout.

The guard is the real one, run from the agent's zip. Exits 1 if a figure misses its target.
"""

import os
import random
import select
import statistics
import sys
import tempfile
import time
from pathlib import Path

from sparkctl.sim.cluster import SimCluster
from sparkctl.sim.standins import faults
from sparkctl.wire import requests as wire
from sparkctl.wire.guard import GuardSettings
from tests.sim.agent import Agent
from tests.support.waiting import wait_until

TRIALS = 12
REST_SECONDS = 15
TARGET_MS, TARGET_MB, TARGET_PERCENT = 250, 20, 1
BELOW_THE_LIMIT, BELOW_THE_FLOOR = 2.5, 1.0
# name -> (workload, GiB available before the crossing)
CROSSINGS = {
    "stop a model, from 90 GiB": ("model", 90),
    "stop a model, from 4 GiB": ("model", 4),
    "stop a job, from 90 GiB": ("job", 90),
    "interrupt ComfyUI, from 90 GiB": ("comfy", 90),
}


def crossing(agent: Agent, workload: str, before: float) -> float:
    """Milliseconds from just before meminfo changes until the process is dead, or has been interrupted."""
    spark = agent.spark
    rank = agent.comfyui()[0] if workload == "comfy" else agent.hold(workload, 1)
    process, interrupts = os.pidfd_open(spark.running()[0]["pid"]), len(spark.record("interrupt"))
    spark.inject("memory", available=before, free=before + 0.5)  # no cache, so no rung below this one
    time.sleep(0.3 + random.random() / 10)  # anywhere in the guard's period
    crossed = time.time()
    faults.inject(
        spark.hardware, "memory", available=BELOW_THE_FLOOR if workload == "model" else BELOW_THE_LIMIT
    )
    if workload == "comfy":
        wait_until(lambda: len(spark.record("interrupt")) > interrupts)
        acted = float(spark.record("interrupt")[-1]["time"])
    else:
        select.select([process], [], [], 10)
        acted = time.time()
    os.close(process)
    spark.fix("memory")
    agent.ask(wire.Stop(rank, 0))
    return (acted - crossed) * 1000


def percent_of_a_core(pid: int) -> float:
    def seconds_used() -> float:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9

    before = seconds_used()
    time.sleep(REST_SECONDS)
    return (seconds_used() - before) / REST_SECONDS * 100


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def report(name: str, value: float, target: float, unit: str, more: str = "") -> bool:
    print(f"{name:<36}{value:7.2f} {unit:<3} target {target:<4} {more}", flush=True)
    return value <= target


def measure(agent: Agent) -> bool:
    met = []
    agent.ask(wire.ArmGuard(GuardSettings(classes={"job": "burst", "comfy": "burst"})))
    for name, (workload, before) in CROSSINGS.items():
        times = [crossing(agent, workload, before) for _ in range(TRIALS)]
        met.append(report(name, max(times), TARGET_MS, "ms", f"worst; median {statistics.median(times):.0f}"))
    agent.hold("model", 20)
    agent.comfyui()
    pid = int((agent.state / "guard.lock").read_text())
    for available in (90, 4):
        agent.spark.inject("memory", available=available)
        met.append(report(f"CPU at rest, {available} GiB", percent_of_a_core(pid), TARGET_PERCENT, "%"))
    met.append(report("resident, at its peak", peak_megabytes(pid), TARGET_MB, "MB"))
    return all(met)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        SimCluster.start(Path(folder), 1, owner_pid=os.getpid()) as sim,
    ):
        sys.exit(0 if measure(Agent(sim.sparks[0])) else 1)

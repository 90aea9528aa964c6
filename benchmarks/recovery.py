"""`python -m benchmarks.recovery`: what sparkctl adds to a launch and to a recovery, on simulated Sparks."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from sparkctl.sim.cluster import SimCluster
from tests.support.owner import Owner
from tests.support.profiles import small
from tests.support.waiting import wait_until

TRIALS = 7


def seconds(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def kill_to_relaunch(owner):
    """By the Sparks' own records, so that asking does not slow what is measured."""
    head, worker = owner.sparks
    starts, readies = len(worker.record("start")), len(head.record("ready"))
    killed = time.time()
    head.inject("kill-rank")
    wait_until(lambda: len(head.record("ready")) > readies, "the model to come back")
    owner.until("ready")
    return worker.record("start")[starts]["time"] - killed


def measure(owner):
    recovery = {"limit": TRIALS}
    owner.profile("vllm", llm=small("vllm", nodes=2, recovery=recovery))
    owner.profile("sglang", llm=small("sglang", nodes=2, recovery=recovery))
    ups, statuses = [], []
    owner.run("status")
    for _ in range(TRIALS):
        ups.append(seconds(lambda: owner.run("up", "qwen-tp2")))
        statuses.append(seconds(owner.status))
        owner.run("down")
    yield "`up qwen-tp2`, with a daemon running", ups
    yield "`status`", statuses
    for engine in ("vllm", "sglang"):
        owner.run("up", engine)
        yield (
            f"rank 0 of {engine} killed, until new ranks start",
            [kill_to_relaunch(owner) for _ in range(TRIALS)],
        )


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        SimCluster.start(Path(folder), owner_pid=os.getpid()) as sim,
    ):
        owner = Owner(sim, 2)
        try:
            for what, times in measure(owner):
                print(f"{what}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")
        finally:
            owner.leave()


if __name__ == "__main__":
    main()

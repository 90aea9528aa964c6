"""From a frozen node's return to a model that serves, on two simulated Sparks, less the engine's own start."""

import os
import tempfile
from pathlib import Path

from benchmarks.timing import show
from sparkctl.sim.cluster import SimCluster
from tests.support.owner import Owner
from tests.support.profiles import small
from tests.support.waiting import wait_until

TRIALS = 5


def one_freeze(owner):
    """By the Sparks' own records, so that asking does not slow what is measured."""
    head, victim = owner.sparks
    readies, switches = len(head.record("ready")), len(victim.record("mains"))
    cycles = len(owner.events("power-back"))
    victim.inject("freeze")
    returned = wait_until(lambda: victim.record("mains")[switches + 1 :], "the power to come back")[0]["time"]
    ready = wait_until(lambda: head.record("ready")[readies:], "the model to come back")[0]["time"]
    started = max(spark.record("start")[-1]["time"] for spark in owner.sparks)
    # The model can be back before the cycle has seen the boot, and a freeze then would pass for a failed boot.
    wait_until(lambda: len(owner.events("power-back")) > cycles, "the cycle to end")
    owner.until("ready")
    return started - returned, ready - started


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        SimCluster.start(Path(folder), plugs=["shelly"], owner_pid=os.getpid()) as cluster,
    ):
        file = cluster.home / "cluster.yaml"
        # Long enough for the daemon's logins to have slowed to their longest pause, as in a real cut.
        settings = file.read_text().replace("off_for: 3s", "off_for: 12s, window: 1s")
        owner = Owner(cluster, 2)
        file.write_text(settings)
        try:
            owner.run("power", "test", "spark-b", "--yes")
            owner.profile("it", llm=small("vllm", nodes=2, recovery={"limit": TRIALS}))
            owner.run("up", "it")
            ours, engines = zip(*(one_freeze(owner) for _ in range(TRIALS)), strict=True)
        finally:
            owner.leave()
    show("from the node's return to the last rank's start", ours)
    show("the engine's own start", engines)


if __name__ == "__main__":
    main()

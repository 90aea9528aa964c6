"""A job of 100,000 items on one simulated Spark: how soon it is accepted, and what it and each item cost."""

import resource
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.places import command, daemon_of, simulated
from benchmarks.timing import cpu_clock, timed
from sparkctl.api.requests import MAX_ITEMS
from sparkctl.client import Client

WATCHED_ITEMS = 150
ASKS = 9


def children_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def cost(argv, clock):
    """Seconds on the wall, and CPU seconds of the command and the daemon together."""
    before = clock() + children_seconds()
    return timed(argv), clock() + children_seconds() - before


def peak_megabytes(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def node_seconds(spark):
    """The CPU time of the agent, the guard and the keepers, with that of the children that they have waited for."""
    everything = psutil.process_iter(["environ", "cpu_times"])
    own = (one for one in everything if (one.info["environ"] or {}).get("HOME") == str(spark.home))
    return sum(sum(one.info["cpu_times"][:4]) for one in own)


def main():
    with simulated(1) as owner:
        owner.profile("batch", "job: {nodes: 1}")
        items = owner.home / "items"
        items.write_text(
            "".join(f"a cat asleep on a windowsill at dawn, take {n}\n" for n in range(MAX_ITEMS))
        )
        owner.run("run", "batch", "--", "true")
        daemon, client = daemon_of(owner), Client(owner.home)
        clock = cpu_clock(daemon)
        start = command(owner, "run", "batch", "--each", str(items), "--no-wait", "--", "true", "${item}")
        print("accepted after {:.2f} s, with {:.2f} s of CPU".format(*cost(start, clock)), flush=True)

        def reading(done):
            while (job := client.jobs(1)[0]).done < done:
                time.sleep(2)
            return job.done, time.monotonic(), clock(), node_seconds(owner.sparks[0])

        first = reading(10)
        count, *spent = (b - a for a, b in zip(first, reading(first[0] + WATCHED_ITEMS), strict=True))
        each = (1000 * seconds / count for seconds in spent)
        print(
            "an item: {:.0f} ms, with {:.0f} ms of CPU in the daemon and {:.0f} ms on the node".format(*each)
        )
        asks = [cost(command(owner, "status"), clock) for _ in range(ASKS)]
        medians = map(statistics.median, zip(*asks, strict=True))
        print("status: {:.2f} s, with {:.2f} s of CPU".format(*medians), flush=True)
        owner.run("cancel")
        owner.run("--json", "jobs", "show", client.jobs(1)[0].id)
        print(f"the daemon's peak, through `cancel` and `jobs show`: {peak_megabytes(daemon):.0f} MB")
        items.write_text("x\n" * (10 * MAX_ITEMS))
        began, before = time.monotonic(), children_seconds()
        owner.run(*start[3:], exit=2)
        spent = time.monotonic() - began, children_seconds() - before
        print("ten times as many: refused after {:.2f} s, with {:.2f} s of CPU".format(*spent))


if __name__ == "__main__":
    main()

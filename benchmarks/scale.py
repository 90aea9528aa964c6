"""`up` and `status` on 2 to 16 simulated Sparks: the requests that the busiest node gets, time and memory.

The simulated nodes share this machine's cores, so a start on many is slow, and the daemon polls it for longer. The
count of function calls comes from the same `up` in virtual time, where only the daemon's own work can grow.
"""

import collections
import cProfile
import pstats
import statistics
import tempfile
from pathlib import Path

from benchmarks.places import command, daemon_of, simulated
from benchmarks.timing import cpu_clock, megabytes, timed
from tests.control.owner import Cluster
from tests.support.profiles import small
from tests.support.requests import debugged_daemon, requests_during

TRIALS = 3


def measure(owner):
    owner.profile("it", llm=small("vllm", nodes="all"))
    debugged_daemon(owner)
    daemon, times = daemon_of(owner), collections.defaultdict(list)
    spent = cpu_clock(daemon)
    for _ in range(TRIALS + 1):
        for words in (("up", "it"), ("status",), ("down",)):
            before = spent()
            times[words[0]].append(timed(command(owner, *words), owner.env))
            times[f"the daemon's CPU for {words[0]}"].append(spent() - before)
    medians = ", ".join(f"{what} {statistics.median(taken[1:]):.2f} s" for what, taken in times.items())
    most = max(sum(kinds.values()) for kinds in requests_during(owner, "up", "it").values())
    return f"{most} requests, {medians}; the daemon has {megabytes(daemon):.0f} MB"


def calls_for_an_up(nodes):
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), nodes) as cluster:
        owner = cluster.owner()
        owner.profile("it", llm=small("vllm", nodes="all"))
        owner.ask("up", profile="it")
        owner.ask("down")
        with cProfile.Profile() as profile:
            owner.ask("up", profile="it")
    return pstats.Stats(profile).total_calls


def main():
    for nodes in (2, 4, 8, 16):
        with simulated(nodes) as owner:
            print(f"{nodes} nodes: {measure(owner)}; {calls_for_an_up(nodes):,} function calls", flush=True)


if __name__ == "__main__":
    main()

"""`up` and `status` on 2 to 16 simulated Sparks: the requests that the busiest node gets, time and memory."""

import collections
import statistics

from benchmarks.places import command, daemon_of, simulated
from benchmarks.timing import megabytes, timed
from tests.support.profiles import small
from tests.support.requests import debugged_daemon, requests_during

TRIALS = 5


def measure(owner):
    owner.profile("it", llm=small("vllm", nodes="all"))
    debugged_daemon(owner)
    times = collections.defaultdict(list)
    for _ in range(TRIALS + 1):
        for words in (("up", "it"), ("status",), ("down",)):
            times[words[0]].append(timed(command(owner, *words), owner.env))
    daemon = daemon_of(owner)
    spent = sum(daemon.cpu_times()[:2])
    asked = requests_during(owner, "up", "it")
    spent = sum(daemon.cpu_times()[:2]) - spent
    medians = ", ".join(f"{what} {statistics.median(taken[1:]):.2f} s" for what, taken in times.items())
    most = max(sum(kinds.values()) for kinds in asked.values())
    return f"{most} requests, {medians}; the daemon has {megabytes(daemon):.0f} MB and spends {spent:.2f} s on an up"


def main():
    for nodes in (2, 4, 8, 16):
        with simulated(nodes) as owner:
            print(f"{nodes} nodes: {measure(owner)}", flush=True)


if __name__ == "__main__":
    main()

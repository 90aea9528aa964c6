"""sparkctl's own time for a row of `compare`, on two simulated Sparks whose engine loads at once."""

import itertools
import statistics
import time

from benchmarks.places import daemon_of, simulated
from benchmarks.timing import cpu_clock
from tests.support.profiles import small

ROWS = 9
LEAST_WORK = ("--concurrency", 1, "--runs", 1, "--tokens", 8, "--only", "names")


def main():
    with simulated(2) as owner:
        owner.profile("it", llm=small("flare", nodes=2))
        owner.run("up", "it")
        reserves = ",".join(f"{16 + row}GiB" for row in range(ROWS))
        clock = cpu_clock(daemon_of(owner))
        cpu, began = clock(), time.monotonic()
        result = owner.json("compare", "it", "--vary", f"memory.reserve={reserves}", *LEAST_WORK)
        whole, cpu = time.monotonic() - began, clock() - cpu
        rows = [*result["rows"], result["drift"]]
        # A row lasts until the next begins, so this has its checks, the stop, the start and the measurements.
        times = [later["time"] - row["time"] for row, later in itertools.pairwise(rows)]
        start = statistics.median(row["start_seconds"] for row in rows)
        print(
            f"a row: {statistics.median(times):.2f} s (the slowest {max(times):.2f} s), its start {start:.2f} s"
        )
        print(f"the daemon's CPU for a row: {cpu / len(rows):.2f} s")
        print(f"{ROWS} rows, the drift and the way back: {whole:.1f} s")


if __name__ == "__main__":
    main()

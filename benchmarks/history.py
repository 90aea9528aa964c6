"""`python -m benchmarks.history`: what 1,000 releases and 100,000 events add to the store's everyday work."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.support.history import EVERYDAY, store_with

TRIALS = 21


def milliseconds(action, store, path):
    times = []
    for _ in range(TRIALS):
        began = time.perf_counter()
        action(store, path)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def main():
    with tempfile.TemporaryDirectory() as folder:
        new, old = Path(folder, "new.db"), Path(folder, "old.db")
        stores = [(store_with(new, 1, 1), new), (store_with(old, 1000, 100_000), old)]
        print(f"the database with history has {old.stat().st_size / 2**20:.0f} MiB")
        for what, action in EVERYDAY.items():
            without, with_history = (milliseconds(action, *pair) for pair in stores)
            print(f"{what}: {without:.2f} ms new, {with_history:.2f} ms with history")


if __name__ == "__main__":
    main()

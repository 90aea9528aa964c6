"""`python -m tests.campaign --faults 1000 --seed 1 --seed 2`"""

import argparse
import collections
import math
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.campaign import script
from tests.campaign.campaign import Campaign


def run(seed, faults, over):
    """A seed of None is the sweep."""
    name = "sweep" if seed is None else f"seed {seed}"
    folder = Path(tempfile.mkdtemp(prefix="campaign-"))
    print(f"{name}: in {folder}", flush=True)
    with Campaign(folder) as campaign:
        for this in script.sweep(lambda: campaign.lines_printed) if seed is None else script.seeded(seed):
            known = len(campaign.breaches)
            at_rest = campaign.play(this)
            for breach in campaign.breaches[known:]:
                print(f"{name}, {breach}", flush=True)
            enough = seed is not None and len(campaign.blows) >= faults
            if not at_rest or enough or over():
                break
    if not campaign.breaches:
        shutil.rmtree(folder)
    return campaign


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.campaign", description="See docs/development/campaign.md."
    )
    parser.add_argument("--faults", type=int, default=100, help="in all, shared between the seeds")
    parser.add_argument("--seed", type=int, action="append", help="several run at once (default: 1)")
    parser.add_argument(
        "--sweep", action="store_true", help="instead, kill the daemon after each step in turn"
    )
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no round after this long")
    options = parser.parse_args()
    seeds, began = [None] if options.sweep else options.seed or [1], time.monotonic()
    interrupted = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interrupted.set())

    def over():
        return interrupted.is_set() or time.monotonic() >= began + 60 * options.minutes

    with ThreadPoolExecutor(len(seeds)) as pool:
        campaigns = list(pool.map(lambda seed: run(seed, options.faults / len(seeds), over), seeds))
    kinds = collections.Counter(blow.kind for campaign in campaigns for blow in campaign.blows)
    counts = sum((campaign.counts for campaign in campaigns), collections.Counter())
    breaches = sum(len(campaign.breaches) for campaign in campaigns)
    for tally in (kinds, counts):
        print(", ".join(f"{name}: {count}" for name, count in tally.most_common()))
    print(f"{kinds.total()} faults, {breaches} breaches, {time.monotonic() - began:.0f} s")
    return bool(breaches)


if __name__ == "__main__":
    sys.exit(main())

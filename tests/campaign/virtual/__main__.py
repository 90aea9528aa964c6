"""`python -m tests.campaign.virtual --faults 100000 --jobs 2`"""

import argparse
import collections
import contextlib
import functools
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.campaign.virtual import episode, script


def run(options, seed):
    began = time.process_time()
    with tempfile.TemporaryDirectory(prefix="campaign-") as folder:
        try:
            played, breaches = episode.play(seed, Path(folder), options.rounds, options.only)
        except Exception:  # one seed must not end a run of hours
            return seed, [f"seed {seed} broke off: {traceback.format_exc()}"], {}, {}, 0.0
    if options.diary:
        print(*played.diary, sep="\n")
    if breaches and options.keep:
        (options.keep / f"{seed}.txt").write_text("\n".join([*played.diary, *map(str, breaches), ""]))
    lines = [f"seed {seed}, round {played.counts['rounds']}: {breach}" for breach in breaches]
    return seed, lines, played.faults.count, played.counts, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.campaign.virtual", description="See docs/development/campaign.md."
    )
    parser.add_argument("--seed", type=int, default=0, help="the first seed (default: 0)")
    parser.add_argument(
        "--faults", type=int, default=1, help="play seed after seed up to this many (default: one seed)"
    )
    parser.add_argument("--rounds", type=int, default=episode.ROUNDS, help="of each seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes play")
    parser.add_argument("--breaches", type=int, default=20, help="stop after this many seeds with a breach")
    parser.add_argument("--diary", action="store_true", help="print each fault, command and event")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="for the diary of each seed with a breach"
    )
    kinds = [*script.FAULTS, *dict.fromkeys(verb for verb, _ in script.COMMANDS)]
    parser.add_argument(
        "--only",
        nargs="+",
        default=(),
        choices=kinds,
        metavar="KIND",
        help="the faults and verbs to draw from",
    )
    options = parser.parse_args()

    faults, counts, failed, cpu = collections.Counter(), collections.Counter(), 0, 0.0
    play, seeds = functools.partial(run, options), range(options.seed, options.seed + options.faults)
    with multiprocessing.Pool(options.jobs) if options.jobs > 1 else contextlib.nullcontext() as pool:
        for seed, breaches, own_faults, own_counts, seconds in (pool.imap if pool else map)(play, seeds):
            faults.update(own_faults)
            counts.update(own_counts)
            failed, cpu = failed + bool(breaches), cpu + seconds
            for breach in breaches:
                print(breach, flush=True)
            tally = f"{faults.total()} faults, {failed} seeds with a breach, {cpu:.0f} s of CPU"
            summary = f"seeds {options.seed} to {seed}: {tally}"
            if faults.total() >= options.faults or failed >= options.breaches:
                break
            if seed % 10 == 9:
                print(summary, flush=True)
    for tally in (faults, counts):
        print(", ".join(f"{name}: {count}" for name, count in tally.most_common()))
    print(summary)
    return bool(failed)


if __name__ == "__main__":
    # The order of a set of names would otherwise differ from one process to the next.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main())

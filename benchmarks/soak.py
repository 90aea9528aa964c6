"""A month of an owner's work, to see whether the daemon's memory, open files or databases grow without end.

The month runs in virtual time, on one daemon that is never restarted, with nodes in memory. Those have no sockets,
so a shorter run with the real daemon and agents on the simulator follows.
"""

import argparse
import asyncio
import contextlib
import gc
import itertools
import random
import sqlite3
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.places import by_role, daemon_of, simulated
from benchmarks.timing import megabytes
from sparkctl.home import Home
from tests.control.owner import HOUR, Cluster
from tests.engines.processes import on
from tests.support.profiles import small

READINGS = 10
# A figure is level if its last third is within this share of its middle third.
LEVEL = 0.01


def write_profiles(owner):
    for name, reserve in (("prod", "24GiB"), ("other", "28GiB")):
        owner.profile(name, llm=small("vllm", nodes=2, memory={"reserve": reserve}))
    owner.profile("night", "job: {nodes: all, exclusive: true}")


def commands(dice, items):
    """Yields commands without end. Each trial makes a new release, and each switch a new launch."""
    for trial in itertools.count():
        yield "up", "prod"
        yield "up", "comfy", "--add", "--for", "10m"
        yield "up", dice.choice(["prod", "other"]), "--set", f"workloads.llm.env.TRIAL={trial}"
        yield "restart", "llm"
        yield ("back",)
        yield "run", "night", "--each", items, "--", "render", "${item}"
        yield "up", "other"
        yield ("down",)


def forget_what_the_fakes_keep(spark):
    """A Spark in memory remembers every request and program for the tests, which would hide the daemon's size."""
    spark.requests.clear()
    del spark.history[:-5]
    for name in list(spark.agent._records)[:-30]:
        del spark.agent._records[name]
    spark.agent._refused.clear()


def rows_and_size(file):
    with contextlib.closing(sqlite3.connect(file)) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = {name: database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables}
    size = sum(one.stat().st_size for one in file.parent.glob(f"{file.name}*"))
    return {f"{file.name}, MB": size / 1e6} | {
        f"{file.name}, rows of {name}": n for name, n in rows.items() if n
    }


def is_time_to_read(done, total):
    is_time = done * READINGS // total > (done - 1) * READINGS // total
    if is_time:
        print(f"{done} of {total} done", file=sys.stderr)
    return is_time


def virtual_month(days, operations):
    dice, readings, process = random.Random(0), [], psutil.Process()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        owner = cluster.owner()
        home, items = Home.find(str(owner.home)), Path(folder, "items")
        write_profiles(owner)
        items.write_text("a\nb\nc\n")
        for spark in owner.sparks:
            spark.item_rule = lambda _: (30, 0)
        began, succeeded = owner.now, 0
        for done, words in enumerate(itertools.islice(commands(dice, items), operations), 1):
            succeeded += owner.run(*words, exit=None).returncode == 0
            if dice.random() < 0.05:
                dice.choice(owner.sparks).kill()
            elif dice.random() < 0.01:
                dice.choice(owner.sparks).reboot()
            owner.wait(max(0, began + days * 24 * HOUR * done / operations - owner.now))
            for spark in owner.sparks:
                forget_what_the_fakes_keep(spark)
            if is_time_to_read(done, operations):
                gc.collect()
                readings.append(
                    {"memory, MB": megabytes(process), "objects": len(gc.get_objects())}
                    | {"tasks": len(asyncio.all_tasks(owner.loop)), "open files": process.num_fds()}
                    | rows_and_size(home.database)
                    | rows_and_size(home.history)
                )
        print(f"{(owner.now - began) / HOUR / 24:.1f} days; {succeeded} of {operations} commands exited 0")
    return readings


def real_processes(rounds):
    """Each round is a switch to a new release, and the commands that an owner reads with."""
    readings = []
    with simulated(2) as owner:
        write_profiles(owner)
        for done in range(1, rounds + 1):
            owner.run("up", "prod", "--set", f"workloads.llm.env.TRIAL={done}")
            for word in ("status", "logs", "events"):
                owner.run(word)
            if is_time_to_read(done, rounds):
                readings.append({})
                for role, process in {"daemon": daemon_of(owner), **by_role(on(owner.sparks[0]))}.items():
                    readings[-1] |= {
                        f"{role}, MB": megabytes(process),
                        f"{role}, open files": process.num_fds(),
                        f"{role}, threads": process.num_threads(),
                    }
    return readings


def show(readings):
    for name in readings[-1]:
        values = [reading.get(name, 0) for reading in readings]
        third = len(values) // 3
        is_level = max(values[-third:]) <= max(values[-2 * third : -third]) * (1 + LEVEL)
        print(f"{name}: {' '.join(f'{value:.6g}' for value in values)}: {'level' if is_level else 'grows'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--operations", type=int, default=2000)
    parser.add_argument("--real-rounds", type=int, default=60)
    options = parser.parse_args()
    if any(0 < count < READINGS for count in (options.operations, options.real_rounds)):
        parser.error(f"a half of the run needs at least {READINGS} steps, or 0 to leave it out")
    if options.operations:
        show(virtual_month(options.days, options.operations))
    if options.real_rounds:
        show(real_processes(options.real_rounds))


if __name__ == "__main__":
    main()

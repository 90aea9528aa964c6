"""`python -m benchmarks.ninety_days`: the size of four nodes' history, and the time of `why` and `history`.

One real incident on the simulator gives the evidence, which is stretched to ten minutes and stored five times a day.
"""

import dataclasses
import random
import sqlite3
import statistics
import time

import psutil

from benchmarks.places import command, daemon_of, simulated
from benchmarks.timing import timed
from sparkctl.home import Home
from sparkctl.policy import lead_up
from sparkctl.store.history import incidents, requests, series
from sparkctl.store.history.series import DAY, FIGURES, KEPT_FOR, STEPS
from sparkctl.wire.recording import Entry, MemoryReading, ProcessSize
from tests.support.profiles import small

TRIALS = 7
INCIDENTS_A_DAY = 5
WORKLOADS = ("llm", "embed", "comfy")
COMMANDS = (
    *("why", "why --since 90d", "why --since 90d --json", "why 1"),
    *("history", "history --json", "history --since 90d", "history --since 90d --json"),
    *("gateway requests", "gateway requests --since 90d"),
)
dice = random.Random(0)


def fill_series(database, nodes, now):
    """Every figure in every step, which is more than real readings give."""
    subjects = [(node, "") for node in nodes] + [("", workload) for workload in WORKLOADS]
    named = [(*one, name) for one in subjects for name in FIGURES if name.startswith("node") == bool(one[0])]
    series.add(database, [series.Reading(now, *one, 1) for one in named])
    ids = database.execute("SELECT id, name LIKE '%bytes' OR name LIKE '%hertz' FROM series").fetchall()
    rows = (
        (step, when, number, dice.randrange(10**11) if is_large else round(dice.uniform(0, 100), 5), step)
        for step, kept in STEPS.items()
        for when in range(int(now - kept) // step * step, int(now), step)
        for number, is_large in ids
    )
    database.executemany("REPLACE INTO points VALUES (?, ?, ?, ?, ?)", rows)


def ten_minutes(end):
    def reading():
        processes = tuple(
            ProcessSize(pid, "python3", dice.randrange(2**16) << 20, 0, "llm") for pid in range(4)
        )
        return MemoryReading(*(dice.randrange(2**26) << 10 for _ in range(3)), 0.01, processes)

    return [Entry(second, end - 600 + second, reading()) for second in range(600)]


def fill_incidents(database, now):
    incident, evidence = incidents.one(database, 1), incidents.evidence_of(database, 1)
    nodes = tuple(
        dataclasses.replace(one, entries=lead_up.thinned(ten_minutes(now))) for one in evidence.nodes
    )
    chart = lead_up.memory_chart(ten_minutes(now), now)
    for number in range(1, 90 * INCIDENTS_A_DAY + 1):
        when = now - number * DAY / INCIDENTS_A_DAY + 60
        found = dataclasses.replace(incident.explanation, time=when, memory=chart)
        copy = dataclasses.replace(incident, id=number, explanation=found, ready=when - 3600, ended=when + 30)
        incidents.save(database, copy, dataclasses.replace(evidence, nodes=nodes))


def fill_requests(database, now):
    def record(number):
        when, status = now - KEPT_FOR * (1 - number / requests.KEPT_REQUESTS), dice.choice([200] * 99 + [502])
        figures = (dice.random(), 0.0, dice.random(), dice.randrange(10**5), dice.randrange(10**4))
        who = (dice.choice(["opencode", "vps jobs"]), "/v1/chat/completions", "default", "llm")
        return requests.RequestRecord(
            when, *who, status, None, *figures, "medium", {"temperature": 0.6, "top_p": 0.95}
        )

    requests.add(database, list(map(record, range(requests.KEPT_REQUESTS))))


def main():
    with simulated(4) as owner:
        owner.profile("llm", llm=small("vllm", nodes=4))
        owner.run("up", "llm")
        owner["spark-b"].inject("kill-rank")
        owner.hears("recovered")
        owner.run("down")
        owner.run("daemon", "stop")
        home, now = Home.find(str(owner.home)), time.time()
        with sqlite3.connect(home.history) as database:
            fill_series(database, [spark.name for spark in owner.sparks], now)
            fill_incidents(database, now)
        database.close()
        home.gateway.mkdir(exist_ok=True)
        (record := requests.open_requests(home)).run_here(lambda opened: fill_requests(opened, now))
        record.close()
        for file in (home.history, record.path):
            print(f"{file.name}: {file.stat().st_size / 1e6:.0f} MB", flush=True)
        owner.reaches_all()
        both = (psutil.Process(), daemon_of(owner))
        for words in ("status", *COMMANDS):
            before = sum(sum(one.cpu_times()[:4]) for one in both)
            times = [timed(command(owner, *words.split()), owner.env) for _ in range(TRIALS)]
            cpu = (sum(sum(one.cpu_times()[:4]) for one in both) - before) / TRIALS
            print(
                f"{words}: {statistics.median(times):.2f} s, with {cpu:.2f} s of CPU in it and the daemon",
                flush=True,
            )


if __name__ == "__main__":
    main()

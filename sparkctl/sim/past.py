"""Makes up the figures of the days before a simulator started, so that its history has something to show."""

import contextlib
import math
import random
import sqlite3
from collections.abc import Iterator, Sequence

from sparkctl.home import Home
from sparkctl.store.history import incidents, series
from sparkctl.store.history.series import DAY, Reading
from sparkctl.units import GIB

HOUR = 3600
# Each day is alike: so many hours before its end, video has the Sparks, and later they are off for a while.
VIDEO = (9.0, 6.5)
OFF = (17.0, 16.2)


def write_past(home: Home, nodes: Sequence[str], now: float, days: int) -> None:
    """No daemon may be running."""
    home.make_state()
    dice = random.Random(0)
    with contextlib.closing(sqlite3.connect(home.history)) as database, database:
        database.executescript(series.SCHEMA + incidents.SCHEMA)
        for age in _ages(days):
            series.add(database, _readings(nodes, now - age, age % DAY / HOUR, dice))
        changes = {
            VIDEO[0]: "up video",
            VIDEO[1]: "go back to qwen-tp2",
            OFF[0]: "down",
            OFF[1]: "up qwen-tp2",
        }
        each = ((day * DAY + hours * HOUR, text) for day in range(days) for hours, text in changes.items())
        series.add_switches(database, [(now - age, text) for age, text in each])


def _ages(days: int) -> Iterator[int]:
    """One moment for each step that a chart of that age shows."""
    yield from range(days * DAY, 7 * DAY, -3 * HOUR)
    yield from range(min(days, 7) * DAY, DAY, -900)
    yield from range(DAY, HOUR, -120)
    yield from range(HOUR, 0, -5)


def _readings(nodes: Sequence[str], time: float, hours_ago: float, dice: random.Random) -> Iterator[Reading]:
    if OFF[0] > hours_ago > OFF[1]:
        return
    is_video = VIDEO[0] > hours_ago > VIDEO[1]
    waves = 0.5 + 0.3 * math.sin(time / 9000) + 0.2 * math.sin(time / 1300) + 0.04 * math.sin(time / 310)
    load = 0.95 if is_video else min(1, max(0, waves + dice.gauss(0, 0.012)))
    for number, node in enumerate(nodes):
        available = 56 + 3 * number % 5 + dice.uniform(0, 2) if is_video else 28.5 + number % 4 * 3 - 3 * load
        yield Reading(time, node, "", "node_memory_available_bytes", round(available * GIB))
        yield Reading(
            time, node, "", "node_gpu_clock_hertz", round(2440 - 60 * load - dice.uniform(0, 25)) * 10**6
        )
        yield Reading(
            time,
            node,
            "",
            "node_gpu_power_watts",
            round(14 + (50 - number % 4 * 7) * load + dice.uniform(0, 1), 1),
        )
    if not is_video:
        yield Reading(time, "", "qwen", "workload_tokens_per_second", round(140 * load, 1))

"""The history's file: what it keeps of each step, what it drops, and how it takes damage."""

import random
import sqlite3

import pytest

from sparkctl.store.expendable import ExpendableDatabase, Unavailable
from sparkctl.store.history import requests, series
from sparkctl.store.history.requests import RequestRecord
from sparkctl.store.history.series import DAY, Reading

NOW = 200 * DAY
MEMORY, POWER = "node_memory_available_bytes", "node_gpu_power_watts"


@pytest.fixture
def history(tmp_path):
    database = ExpendableDatabase(tmp_path / "history.db", series.SCHEMA + requests.SCHEMA)
    yield database
    database.close()


def add(history, *readings):
    history.run_here(
        lambda database: series.add(database, [Reading(t, "a", "", *rest) for t, *rest in readings])
    )


def points(history, since, until=NOW):
    step = series.step_for(since, until, NOW)
    found = history.run_here(lambda database: series.read(database, step, since, until, None))
    return {one.name: one.points for one in found}


@pytest.mark.parametrize("span", [600, DAY, 7 * DAY, 90 * DAY])
def test_a_dip_of_one_second_shows_in_every_span_and_a_gap_has_no_point(history, span):
    add(history, *((NOW - 300 + second, MEMORY, 2 if second == 77 else 30) for second in range(100)))
    add(history, (NOW - 10, POWER, 10), (NOW - 9, POWER, 20))
    add(history, (NOW - 8, POWER, 60))
    found = points(history, NOW - span)
    assert min(value for _, value in found[MEMORY]) == 2
    assert [value for _, value in found[POWER]] == [30]
    assert all(time < NOW - 200 for time, _ in found[MEMORY])
    assert span / series.step_for(NOW - span, NOW, NOW) <= series.MAX_POINTS


def test_it_is_thinned_with_age_and_kept_for_ninety_days(history):
    add(history, *((NOW - days * DAY, MEMORY, days) for days in (1, 10, 89, 91)))
    history.run_here(lambda database: series.prune(database, NOW))
    assert [value for _, value in points(history, 0)[MEMORY]] == [89, 10, 1]
    for days, step in ((1, 5), (10, 120), (89, 900)):
        since = NOW - days * DAY - 60
        assert series.step_for(since, since + 600, NOW) == step
        assert [value for _, value in points(history, since, since + 600)[MEMORY]] == [days]


@pytest.mark.parametrize("damage", ["deleted", "overwritten", "cut", "pages", "table"])
def test_a_lost_or_damaged_file_is_begun_again(history, damage):
    add(history, *((NOW - second, MEMORY, 1) for second in range(3000)))
    if damage != "deleted":
        history.close()
    size = history.path.stat().st_size
    if damage == "deleted":
        history.path.unlink()
    elif damage == "table":
        sqlite3.connect(history.path).execute("DROP TABLE points").connection.close()
    else:
        kept = {"overwritten": 0, "cut": size // 2, "pages": 4096}[damage]
        noise = b"" if damage == "cut" else random.Random(0).randbytes(size - kept)
        history.path.write_bytes(history.path.read_bytes()[:kept] + noise)
    add(history, (NOW, POWER, 5))
    assert points(history, NOW - 3000) == {POWER: [(NOW, 5)]}
    assert (history.set_aside is None) == (damage == "deleted")
    assert history.path.stat().st_mode & 0o077 == 0


def test_the_file_of_a_newer_release_is_refused_and_left_as_it_is(history):
    sqlite3.connect(history.path).execute("PRAGMA user_version = 99").connection.close()
    before = history.path.read_bytes()
    with pytest.raises(Unavailable, match="a newer sparkctl wrote it"):
        points(history, 0)
    assert history.path.read_bytes() == before


def test_requests_are_totalled_and_counted_as_lost_and_the_oldest_are_dropped(history, monkeypatch):
    def record(time, client, status=200, **more):
        return RequestRecord(time, client, "/v1/chat/completions", "default", "llm", status, **more)

    monkeypatch.setattr(requests, "KEPT_REQUESTS", 5)
    records = [
        record(NOW - 500, "dropped"),
        record(NOW - 400, "vps", 502, seconds=1),
        record(NOW - 300, "code", 502, seconds=250),
        record(NOW - 60, "code", prompt_tokens=7, completion_tokens=3, sampling={"temperature": 0.6}),
        record(NOW - 50, "code", 400),
        record(NOW - 40, "vps", 503),
    ]
    history.run_here(lambda database: requests.add(database, records))
    assert history.run_here(lambda database: requests.newest(database, 0, NOW, 100)) == records[1:]
    assert history.run_here(lambda database: requests.lost(database, "llm", NOW - 55, NOW)) == {
        "code": 1,
        "vps": 1,
    }
    assert history.run_here(lambda database: requests.totals(database, 0, NOW)) == [
        requests.RequestTotal("code", "default", 3, 2, 7, 3),
        requests.RequestTotal("vps", "default", 2, 2, None, None),
    ]


def test_damage_that_sqlite_cannot_name_raises_nothing_that_would_end_the_daemon(history):
    def use(database):
        series.add(database, [Reading(NOW, "a", "", MEMORY, 1)])
        return series.positions(database)

    history.run_here(use)
    history.run_here(lambda database: series.set_positions(database, {"a": "text", "b": 7}))
    history.close()
    whole = history.path.read_bytes()
    history.path.write_bytes(whole.replace(b"CREATE TABLE points", b"CREATE \xffABLE points"))
    assert history.run_here(use) == {} and history.set_aside
    history.close()
    history.path.write_bytes(whole)
    assert history.run_here(use) == {"b": 7}
    with pytest.raises(Unavailable, match="or delete it"):
        history.run_here(lambda database: database.execute("SELECT 1 WHERE 0").fetchone()[0])

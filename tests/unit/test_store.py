"""A long history costs nothing from day to day, and hides no damage that matters."""

import contextlib
import shutil
import sqlite3

import pytest

from sparkctl.errors import SparkctlError
from sparkctl.store.result_records import Bench, BenchRun, CheckOutcome
from sparkctl.store.results import KEPT_BENCHES
from sparkctl.store.store import Store
from tests.support.history import store_with, turn

PAGE = 4096


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "old.db"
    store_with(path, 300, 3000)
    return path


def test_a_turn_takes_no_more_steps_after_a_long_history(old, tmp_path):
    def steps(store):
        counted = []
        store._db.set_progress_handler(lambda: counted.append(1), 1)
        turn(store)
        return len(counted)

    assert steps(Store(old)) < 1.5 * steps(store_with(tmp_path / "new.db", 1, 1))


@pytest.mark.parametrize("table", ["settings", "launches", "releases", "events"])
def test_damage_to_a_large_database_is_found_as_it_is_opened(old, tmp_path, table):
    path = shutil.copy(old, tmp_path / "damaged.db")
    with contextlib.closing(sqlite3.connect(path)) as database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,))
    with path.open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(b"\xff" * PAGE)

    with pytest.raises(SparkctlError, match="it is damaged"):
        Store(path)


def test_the_baseline_is_a_sound_bench_of_the_known_good_release_used_last(tmp_path):
    store = store_with(tmp_path / "state.db", 4, 0)
    for release, mark in ((1, "good"), (2, "good"), (3, "bad")):
        store.releases.mark(release, mark)
    for release in (4, 3, 2, 1):
        store.results.add_bench(Bench(release, "qwen", 0, 256, (), ()))
    for _ in range(2 * KEPT_BENCHES):
        store.results.add_bench(Bench(2, "qwen", 0, 256, (BenchRun(1, 1, 1, 1, "cron"),), ()))
    store.results.save_verdict(2, "qwen", CheckOutcome("tools", "ok", ""))

    assert [bench.release for bench in store.results.baselines("qwen", "qwen")] == [2, 1, 4]
    assert len(store.results.benches(2)) == KEPT_BENCHES + 1
    store.releases.forget_all_but([1])
    assert not store.results.benches(2) and not store.results.verdicts(2, "qwen")


def test_a_read_follows_each_write_and_each_rollback(tmp_path):
    store = Store(tmp_path / "state.db")
    assert not store.paused
    with contextlib.suppress(RuntimeError), store.transaction():
        store.put("paused", True)
        assert store.paused
        raise RuntimeError
    assert not store.paused
    store.put("paused", True)
    assert store.paused

"""What one version has stored opens whole in every later one."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from sparkctl.store.records import Goal
from sparkctl.store.schema import MIGRATIONS
from tests.support.history import store_with

FIXTURES = Path(__file__).parents[1] / "fixtures"


def write_database(owner, script):
    (owner.home / "state").mkdir()
    with contextlib.closing(sqlite3.connect(owner.home / "state/state.db")) as database:
        database.executescript(script)


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_an_older_database_keeps_its_history_and_its_release_launches(owner, version):
    write_database(owner, (FIXTURES / f"state-{version}.sql").read_text())

    releases = owner.json("releases")["releases"]
    assert [(one["id"], one["profile"], one["mark"]) for one in releases] == [
        (3, "small", "bad"),
        (2, "ltx-batch", None),
        (1, "small", "good"),
    ]
    assert [change["what"] for change in owner.json("releases", "diff", 1, 3)["changes"]] == [
        "llm.vars.drafts"
    ]
    if version >= 2:
        diff = owner.json("releases", "diff", 1, 3)
        assert [level["change_percent"] for level in diff["benches"][0]["levels"]] == [-20, -20]
        assert [(test["check"], test["after"]["level"]) for test in diff["tests"]] == [
            ("json_schema", "fail")
        ]
    assert "NCCL lost a peer" in owner.events("retry")[0]["message"]
    assert "simulated render to fail" in owner.run("logs", "job").stdout
    assert owner.status()["paused"]

    owner.shell("spark-a", "systemctl --user start speech")
    owner.run("resume")
    assert owner.until("ready")["known_good"]
    assert '{"method":"mtp","num_speculative_tokens":3}' in owner["spark-b"].record("start")[0]["argv"]


def test_a_newer_database_is_refused_and_left_as_it_is(owner):
    write_database(owner, "PRAGMA user_version = 999; CREATE TABLE later (thing);")
    before = (owner.home / "state/state.db").read_bytes()

    assert "a newer sparkctl wrote it" in owner.run("status", exit=1).stderr

    assert (owner.home / "state/state.db").read_bytes() == before


def test_a_long_list_of_releases_shows_the_newest_and_the_wanted_one(owner):
    (owner.home / "state").mkdir()
    store = store_with(owner.home / "state/state.db", 25, 0)
    store.want(Goal(2, down=("qwen",)), None)

    assert [one["id"] for one in owner.json("releases")["releases"]] == [*range(25, 5, -1), 2]
    assert "4 more; `sparkctl releases --all`" in owner.run("releases").stdout
    assert len(owner.json("releases", "--all")["releases"]) == 25

"""A database that is full, lost, damaged, or from another version."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from sparkctl.errors import SparkctlError
from sparkctl.store.records import Layer
from sparkctl.store.schema import MIGRATIONS
from sparkctl.wire.ranks import Controller
from sparkctl.wire.requests import Gather
from tests.control.owner import FAILED, REFUSED
from tests.control.spark import Unit
from tests.support.history import store_with
from tests.support.profiles import small


def test_nothing_is_recovered_beside_what_a_broken_off_switch_has_yet_to_stop(owner):
    owner.profile("video-b", "extends: video\nworkloads: {ltx: {nodes: [spark-b], memory: {needs: 8GiB}}}")
    owner.run("up", "qwen-tp2")
    a, b = owner.sparks
    a.rank().open_requests = 1
    switch = owner.begin("up", profile="video-b")
    owner.hears("draining")
    owner.fill_disk()
    a.rank().open_requests = 0
    owner.finish(switch, FAILED)
    assert "see that its disk has room" in owner.status()["notes"][0]

    # While another command is being checked, no operation holds the nodes.
    owner.fill_disk(False)
    gate, other = a.hold(Gather), owner.begin("up", profile="gpt-oss")
    owner.wait_for(lambda: gate.held)
    owner.wait(20)
    assert other.exit is None and b.workloads() == ["qwen"]
    a.gpu_error = "nvidia-smi did not answer"
    gate.release()
    owner.finish(other, REFUSED)
    assert owner.until("ready")["profile"] == "video-b"
    assert b.rank("ltx").beside == ()


def test_a_lost_database_leaves_the_ranks_alone_until_they_are_taken_over(owner):
    owner.run("up", "qwen-tp2")
    ranks = owner.ranks()
    for file in owner.home.glob("state/state.db*"):
        file.unlink()
    assert "state.db is gone" in owner.status()["notes"][0]
    owner.crash()
    assert owner.json("status", exit=FAILED)["state"] == "unknown"
    assert "--take-over" in owner.run("up", "qwen-tp2", exit=REFUSED).stderr
    owner.run("down", exit=REFUSED)

    adopted = owner.json("up", "qwen-tp2", "--take-over")
    assert (adopted["state"], owner.ranks()) == ("ready", ranks)
    assert adopted["workloads"][0]["kv_tokens"]
    owner.run("down")
    assert owner.nothing_runs()


def test_an_older_copy_of_the_database_acts_on_nothing_until_it_takes_over(owner, tmp_path):
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")
    owner.run("down")
    owner.kill_daemon()
    shutil.copytree(owner.home / "state", tmp_path / "backup")
    owner.run("up", "it")
    ranks = owner.ranks()
    owner.kill_daemon()
    shutil.rmtree(owner.home / "state")
    shutil.copytree(tmp_path / "backup", owner.home / "state")

    owner.start_daemon()
    owner.wait(600)
    assert (owner.status()["state"], owner.ranks()) == ("unknown", ranks)
    assert (owner.json("up", "it", "--take-over")["state"], owner.ranks()) == ("ready", ranks)


def test_a_take_over_that_a_node_cannot_record_says_so_and_can_be_repeated(owner):
    owner.profile("it", llm={"engine": "command", "command": ["/bin/sleep", "600"], "nodes": 1})
    owner.run("up", "it")
    rival, ranks = owner.cluster.owner(), owner.ranks()
    owner["spark-b"].disk_is_full = True
    assert "cannot take spark-b over" in rival.run("up", "it", "--take-over", exit=FAILED).stderr
    owner["spark-b"].disk_is_full = False
    assert (rival.json("up", "it", "--take-over")["state"], owner.ranks()) == ("ready", ranks)


def write_database(owner, script):
    (owner.home / "state").mkdir()
    with contextlib.closing(sqlite3.connect(owner.home / "state/state.db")) as database:
        database.executescript(script)


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_an_older_database_keeps_its_history_and_its_release_launches(owner, version):
    write_database(owner, (Path(__file__).parents[1] / f"fixtures/state-{version}.sql").read_text())
    releases = [(one["id"], one["profile"], one["mark"]) for one in owner.json("releases")["releases"]]
    assert releases == [
        (4, "services", "good"),
        (3, "small", "bad"),
        (2, "ltx-batch", None),
        (1, "small", "good"),
    ]
    diff = owner.json("releases", "diff", 1, 3)
    assert [change["what"] for change in diff["changes"]] == ["llm.vars.drafts"]
    if version >= 2:
        assert [level["change_percent"] for level in diff["benches"][0]["levels"]] == [-20, -20]
        assert [(test["check"], test["after"]["level"]) for test in diff["tests"]] == [
            ("json_schema", "fail")
        ]
    assert "NCCL lost a peer" in owner.events("retry")[0]["message"]
    assert "simulated render to fail" in owner.run("logs", "job").stdout
    assert owner.status()["paused"]

    pin = owner.json("releases", "show", 1)["workloads"][0]["pins"]["spark-a"]
    for spark in owner.sparks:
        spark.contents = {"image": pin["build"], "model": pin["model"]}
    owner["spark-a"].units["user_unit:speech.service"] = Unit(2**30)
    owner.run("resume")
    assert owner.until("ready")["known_good"]
    assert '{"method":"mtp","num_speculative_tokens":3}' in owner["spark-b"].rank().spec.argv


def test_a_long_list_of_releases_shows_the_newest_and_the_wanted_one(owner):
    (owner.home / "state").mkdir()
    store_with(owner.home / "state/state.db", 25, 0).change_layers({"profile": Layer(2, down=("qwen",))})
    assert [one["id"] for one in owner.json("releases")["releases"]] == [*range(25, 5, -1), 2]
    assert "4 more; `sparkctl releases --all`" in owner.run("releases").stdout
    assert len(owner.json("releases", "--all")["releases"]) == 25


def edit(owner, statement):
    owner.kill_daemon()
    with contextlib.closing(sqlite3.connect(owner.home / "state/state.db")) as database, database:
        assert database.execute(statement).rowcount


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("UPDATE settings SET value = '{' WHERE key = 'layers'", 'the setting "layers"'),
        ("UPDATE settings SET value = '[1]' WHERE key = 'layers'", 'the setting "layers"'),
        (
            "UPDATE settings SET value = json_set(value, '$.profile.release', '1') WHERE key = 'layers'",
            "layers",
        ),
        ("UPDATE settings SET value = json_set(value, '$.nodes', 7) WHERE key = 'cluster'", '"cluster"'),
        ("INSERT INTO settings VALUES ('budget:llm', json_object('spent', 3))", '"budget:llm"'),
        ("UPDATE launches SET body = json_remove(body, '$.group')", "row 1 of launches"),
        ("UPDATE launches SET body = json_set(body, '$.places', NULL)", "row 1 of launches"),
        ("UPDATE operations SET body = 'x'", "row 1 of operations"),
        ("UPDATE releases SET body = json_set(body, '$.workloads', 'none')", "release 1"),
        ("UPDATE releases SET mark = 'splendid'", "release 1"),
        ("DELETE FROM releases", "release 1"),
    ],
)
def test_a_damaged_row_is_named_with_its_file_and_a_remedy(owner, statement, named):
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")
    edit(owner, statement)
    with pytest.raises(SparkctlError, match=f"state.db: .*{named}.? cannot be read; it is damaged, so run"):
        owner.start_daemon()


def test_damage_to_the_history_is_reported_only_where_it_is_read(owner):
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it", "--set", "workloads.llm.port=8001")
    owner.run("up", "it")
    edit(owner, "UPDATE events SET body = '{' WHERE id = 1")
    edit(owner, "UPDATE releases SET body = '{}' WHERE id = 1")
    first, second, *_ = owner.events()
    assert "is damaged" in first["message"] and "is damaged" not in second["message"]
    assert len(owner.json("events", "--kind", "ready")["events"]) == 2
    assert owner.status()["state"] == "ready"
    said = owner.run("releases", "show", 1, exit=FAILED).stderr
    assert "release 1 cannot be read" in said and "state.db" in said


def test_a_node_whose_record_is_damaged_is_left_alone_until_it_is_taken_over(owner):
    owner.run("up", "qwen-tp2")
    ranks = owner.ranks()
    owner["spark-b"].agent.controller = Controller("")
    owner.wait(60)
    assert "spark-b has a damaged record of which sparkctl controls it" in owner.status()["notes"][0]
    assert "cannot read its record" in owner.run("up", exit=REFUSED).stderr
    assert (owner.json("up", "--take-over")["state"], owner.ranks()) == ("ready", ranks)

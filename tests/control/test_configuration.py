"""The daemon follows its files by itself, and reading changes nothing."""

from tests.control.owner import USAGE
from tests.support.opened import files_opened
from tests.support.profiles import small


def test_reading_opens_no_profile_or_mod_and_writes_nothing(owner, monkeypatch):
    monkeypatch.setattr("sparkctl.cluster.file_stamps.SETTLES_AFTER", 0)
    (mod := owner.home / "mods/fix").mkdir(parents=True)
    (mod / "run.sh").write_text("true\n")
    owner.profile("it", llm=small("vllm"))
    owner.run("up", "it")
    owner.profile("it", llm=small("vllm") | {"build": {"image": "patched", "mods": [str(mod)]}})
    owner.wait(30)
    assert "differs from what runs" in owner.status()["notes"][0]

    writes, connections = owner.daemon.writes, len(owner._connections)
    with files_opened(owner.home) as opened:
        for route in ("status", "top", "events", "logs", "releases"):
            owner.ask(route)
        owner.wait(10)
    assert [file for file in opened if "/state/" not in file] == []
    assert (owner.daemon.writes, len(owner._connections)) == (writes, connections)


def test_an_edit_takes_effect_with_no_command(sparks):
    owner = sparks(3)
    owner.configure(nodes=["spark-a", "spark-b"])
    owner.status()
    assert not owner["spark-c"].requests
    owner.configure()
    owner.wait(5)
    assert owner["spark-c"].requests


def test_a_command_right_after_an_edit_sees_it_or_its_error(owner):
    owner.profile("it", llm=small("vllm") | {"port": 8001})
    owner.run("up", "it")
    for port in (8002, 8001, 8003, 8001):  # the same size, and too quickly for the file's time to tell
        owner.profile("it", llm=small("vllm") | {"port": port})
        assert bool(owner.status()["notes"]) == (port != 8001)

    owner.profile("it", "extends: parent")
    assert 'no profile "parent"' in owner.status()["notes"][0]
    owner.profile("parent", llm=small("vllm") | {"port": 8001})
    assert owner.status()["notes"] == []

    owner.configure(ssh_config="ssh.conf")
    assert "there is no file" in owner.ask("up", USAGE).error
    assert "using the last cluster.yaml" in owner.status()["notes"][0]
    (owner.home / "ssh.conf").touch()
    assert owner.status()["notes"] == []
    (owner.home / "ssh.conf").unlink()
    assert "there is no file" in owner.status()["notes"][0]


def test_a_node_that_left_the_file_is_let_go_once_nothing_runs_on_it(owner):
    owner.run("up", "qwen-tp2")
    owner.configure(nodes=["spark-a"])
    assert [node["name"] for node in owner.status()["nodes"]] == ["spark-a", "spark-b"]
    owner.run("down")
    owner.wait(5)
    assert owner.nothing_runs() and [node["name"] for node in owner.status()["nodes"]] == ["spark-a"]

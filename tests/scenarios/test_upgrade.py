"""Each release, run from its own commit, hands its cluster over to this version."""

import copy
import os
import subprocess
from pathlib import Path

import pytest

import sparkctl
from tests.support.owner import http
from tests.support.profiles import small
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
RELEASES = {"0.1.0": "600d744"}
# Between them, the answers of these commands have every key that a script may rely on.
READING = (
    ["status"],
    ["preflight", "it"],
    ["up", "it", "--dry-run"],
    ["releases"],
    ["releases", "diff", "1", "2"],
    ["events"],
    ["logs", "llm"],
    ["top"],
    ["profiles"],
    ["profiles", "show", "it"],
    ["profiles", "check"],
    ["gateway", "status"],
    ["verify", "it"],
    ["sync", "it"],
    ["test", "llm", "--only", "names"],
)


def checked_out(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no history with {commit}")
    folder.mkdir()
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive.stdout, check=True)
    return folder


def shape(value, path=""):
    """Each key, with the type of its value. Names of variables and flags are data, and no keys."""
    if isinstance(value, dict) and not path.endswith((".env", ".derived")):
        return {entry for key, inner in value.items() for entry in shape(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {entry for inner in value for entry in shape(inner, f"{path}[]")} | {(path, "list")}
    return {(path, {int: "number", float: "number"}.get(type(value), type(value).__name__))}


def answers(owner):
    return {" ".join(words): shape(owner.json(*words, exit=None)) for words in READING}


@pytest.mark.parametrize("version", RELEASES)
def test_what_a_release_started_is_adopted_and_its_json_keeps_its_keys(owner, tmp_path, monkeypatch, version):
    old = copy.copy(owner)
    old.env = owner.env | {"PYTHONPATH": os.fspath(checked_out(RELEASES[version], tmp_path / "release"))}
    monkeypatch.chdir(tmp_path)  # `python -m` would take the package from the working folder first
    owner.configure(gateway={"listen": f"{owner['spark-a'].address}:4000", "allow_no_key": True})
    owner.profile("before", llm=small("flare", nodes=2))
    (owner.home / "profiles/api.key").write_text("a secret\n")
    owner.profile(
        "it",
        llm=small("vllm", in_docker=True, nodes=2, api_key_file="./api.key", memory={"reserve": "40GiB"}),
        comfy={
            "engine": "comfyui",
            "class": "burst",
            "build": {"binary": "~/ComfyUI/.venv/bin/python"},
            "cwd": "~/ComfyUI",
        },
    )
    old.run("up", "before")
    old.run("up", "it")
    old.run("releases", "mark", 2, "good")
    assert old.json("gateway", "status")["version"] == version
    pids, promised = owner.pids(), answers(old)

    now = owner.json("up", "it")

    assert (now["state"], now["release"], now["known_good"], now["changed"]) == ("ready", 2, True, False)
    assert owner.pids() == pids
    wait_until(lambda: owner.json("gateway", "status")["version"] == sparkctl.__version__, "the new gateway")
    question = {"model": "llm", "messages": [{"role": "user", "content": "Hello"}]}
    assert http(f"{owner.status()['gateway']['url']}/v1/chat/completions", question)["choices"]
    for command, keys in answers(owner).items():
        paths = {path for path, _ in keys}
        # What was null then may have a value now, and the other way round.
        lost = {
            one
            for one in promised[command] - keys
            if one[1] != "NoneType" and (one[0], "NoneType") not in keys
        }
        assert not lost | {path for path, _ in promised[command]} - paths, command

    assert owner.json("rollback", 1)["state"] == "ready"
    owner.run("down")
    assert owner.nothing_runs()


@pytest.mark.broad
def test_a_job_a_lease_and_base_that_a_release_began_go_on_as_layers(owner, tmp_path, monkeypatch):
    old = copy.copy(owner)
    old.env = owner.env | {"PYTHONPATH": os.fspath(checked_out(RELEASES["0.1.0"], tmp_path / "release"))}
    monkeypatch.chdir(tmp_path)
    owner.configure(base="services")
    owner.profile("services", helper={"engine": "ollama", "class": "always-on", "nodes": ["spark-b"]})
    owner.profile("before", llm=small("llama.cpp"))
    owner.profile("it", llm=small("vllm"))
    owner.profile("batch", "job: {nodes: 1}")
    old.run("up", "before")
    old.run("releases", "mark", 1, "good")
    old.run("up", "it", "--for", "2h")
    old.run("run", "batch", "--no-wait", "--", "sh", "-c", "touch begun; until [ -e go ]; do sleep 0.1; done")
    wait_until(lambda: "begun" in owner.shell("spark-a", "ls"), "the item")
    helper = owner.pids()["spark-b"]
    old.kill_daemon()

    layers = [(one["kind"], one["profile"]) for one in owner.json("status", exit=None)["layers"]]
    assert layers == [("job", "batch"), ("profile", "it"), ("base", "services")]
    owner.shell("spark-a", "touch go")
    after = owner.json("wait")
    assert (after["job"]["done"], after["state"], after["lease"]["back_to"]) == (1, "ready", "before")
    again = owner.json("up", "before")
    assert (again["release"], again["known_good"], owner.pids()["spark-b"]) == (1, True, helper)

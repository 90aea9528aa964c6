"""The archive of evidence, and preflight on what it saved."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.support.owner import SPARKCTL
from tests.support.profiles import small

SAVED = Path(__file__).parents[1] / "fixtures/hosts"
SECRETS = ("from-a-key-file", "typed-in-env", "typed-in-a-var", "typed-in-args", "json://127.0.0.1:1/token")


def replay(file):
    argv = [*SPARKCTL, "--home", "/nowhere", "preflight", "--from", str(file), "--json"]
    done = subprocess.run(argv, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


def test_the_evidence_holds_no_secret_and_replays_to_the_same_findings(owner, tmp_path):
    (owner.home / "key").write_text("from-a-key-file\n")
    owner.configure(notify=[SECRETS[-1]])
    env = {"HF_TOKEN": "typed-in-env", "SOME_PASSWORD": "${vars.word}"}
    llm = small("vllm", nodes=2, api_key_file="../key", env=env)
    side = {
        "engine": "command",
        "command": ["sh", "-c", "echo up $1; exec sleep 600", "--token", "typed-in-args"],
    }
    workloads = {"llm": llm, "side": side | {"ready": {"log": "up"}}}
    owner.profile("it", json.dumps({"vars": {"word": "typed-in-a-var"}, "workloads": workloads}))
    owner["spark-b"].inject("log", line=f"a careless engine prints {' and '.join(SECRETS)}")
    owner.run("up", "it")
    owner["spark-b"].inject("xid", number=119)
    owner["spark-b"].inject("stuck-clock")
    live = owner.json("preflight", exit=3)["findings"]

    saved = owner.json("collect", "--output", tmp_path)

    path = Path(saved["archive"])
    assert path.stat().st_mode & 0o077 == 0
    with tarfile.open(path) as archive:
        files = {one.name.partition("/")[2]: archive.extractfile(one).read().decode() for one in archive}
    assert [
        word for word in (*SECRETS, "SIM000", "5f0c1d2e", "ff:fe00") if word in "".join(files.values())
    ] == []
    assert "a careless engine prints REDACTED and" in files["ranks/llm-generation-1-rank-1-spark-b.log"]
    assert "Xid (PCI:000f:01:00): 119" in files["nodes/spark-b/kernel.log"]
    assert "on the GPU" in files["nodes/spark-a/memory.txt"]
    assert "ready" in [event["kind"] for event in json.loads(files["events.json"])]
    assert {
        "nodes/spark-a/guard.json",
        "nodes/spark-a/meminfo.txt",
        "nodes/spark-a/nvidia-smi.txt",
    } <= files.keys()

    code, replayed = replay(path)
    assert code == 3
    assert [one for one in replayed["findings"] if one["level"] == "fail"] == [
        one for one in live if one["level"] == "fail"
    ]
    assert replayed["findings"] == json.loads(files["preflight.json"])["findings"]

    assert "exists already" in owner.run("collect", "-o", path, exit=2).stderr
    assert "no folder" in owner.run("collect", "-o", f"{tmp_path}/new/", exit=2).stderr
    (owner.home / "profiles/it.yaml").write_text("{")
    owner["spark-b"].inject("unplug")
    partial = owner.json("collect", "--output", tmp_path)
    assert list(partial["missing"]) == ["spark-b"]
    assert "nodes/spark-a/kernel.log" in partial["files"]


@pytest.mark.parametrize("file", sorted(SAVED.glob("*.facts.json")), ids=lambda file: file.name)
def test_saved_reports(file):
    findings = replay(file)[1]["findings"]
    said = [f"{one['level']} {one['check']} {one['node']}" for one in findings if one["level"] != "ok"]
    assert said == file.with_name(file.name.replace("facts.json", "findings")).read_text().splitlines()


def test_what_cannot_be_replayed_is_refused(tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(next(SAVED.glob("*.facts.json")), "folder/facts.json")
    for content, words in (
        (packed.getvalue()[:900], "cannot read"),
        (b"[" * 100_000, "neither an archive"),
        (b'{"format": 2}', "upgrade sparkctl"),
        (b'{"format": 1, "survey": {"cluster_id": 1}}', "survey.cluster_id"),
        (b'{"format": 1, "survey": {"cluster_id": "", "nodes": ["a"], "facts": {}}}', "contradict"),
    ):
        (tmp_path / "it").write_bytes(content)
        code, answer = replay(tmp_path / "it")
        assert (code, words in answer["error"]) == (2, True), answer

"""`preflight` on healthy nodes and on broken ones, and the evidence that `collect` saves of them."""

import json
import shutil
import tarfile
from pathlib import Path

from sparkctl.client import Client
from tests.support.compressed import compressed_checkpoint
from tests.support.openapi import mismatches
from tests.support.profiles import IMAGES, small

SECRETS = ("from-a-key-file", "typed-in-env", "typed-in-a-var", "typed-in-args", "nosuch://127.0.0.1/token")


def problems(owner, *words, exit=0):
    findings = owner.json("preflight", *words, exit=exit)["findings"]
    # The disk is the real machine's.
    wrong = (one for one in findings if one["level"] != "ok" and one["check"] != "disk")
    return {(one["check"], one["node"], one["level"]): f"{one['message']} {one['remedy']}" for one in wrong}


def test_healthy_nodes_raise_no_alarm_and_each_fault_is_named_on_its_node(owner):
    owner.reaches_all()
    assert problems(owner) == {}
    assert problems(owner, "qwen-tp2-vllm") == {}

    for spark in owner.sparks:
        kinds = {entry["kind"] for entry in spark.record()}
        assert kinds - {"docker_run_once"} == {"login", "ping", "cuda_context"}
        assert (len(spark.record("login")), spark.running(), spark.containers()) == (1, [], [])
        assert not (spark.home.parent / "docker/volumes").exists()

    # A link that says 200 Gb/s and carries 13.
    *speeds, last = Client(owner.home).stream("bandwidth", only=["bandwidth"])
    assert {one["level"] for one in last["result"]["findings"]} == {"ok"} and speeds
    assert not [one for line in (*speeds, last) for one in mismatches("bandwidth", line)]
    owner["spark-b"].inject("slow-link")
    owner["spark-b"].inject("gid", index=6)
    assert "13.2 Gb/s to spark-b" in problems(owner, "--bandwidth")["bandwidth", "spark-a", "warn"]
    owner["spark-b"].fix()

    many_faults_are_each_named_on_their_node(owner)


def many_faults_are_each_named_on_their_node(owner):
    a, b = owner.sparks
    compat = b.home / "compat"
    compat.mkdir()
    (compat / "libcuda.so.570.26").touch()
    (compat / "libcuda.so.1").symlink_to("libcuda.so.570.26")
    (a.home / ".nccl.conf").write_text("NCCL_IB_GID_INDEX=3\n")
    owner.profile("it", llm=small("vllm", nodes=2, env={"LD_LIBRARY_PATH": "~/compat"}))
    for fault in ("no-module", "no-sudo", "earlyoom", "no-linger", "memlock", "no-journal", "no-libcuda"):
        a.inject(fault)
    for fault in ("stuck-clock", "kho", "xid"):
        b.inject(fault)
    b.inject("mtu", hca="roceP2p1s0f0")

    found = problems(owner, "it", exit=3)

    assert found.keys() == {
        *((check, "spark-a", "warn") for check in ("kernel", "roce", "memory", "sudo", "linger", "memlock")),
        *((check, "spark-a", "unknown") for check in ("gpu-clock", "kernel-log")),
        *(
            (check, "spark-b", "fail")
            for check in ("gpu-clock", "cuda-compat", "kernel", "kernel-log", "mtu")
        ),
    }
    assert "libcuda.so.1 cannot be loaded" in found["gpu-clock", "spark-a", "unknown"]
    assert "507 MHz" in found["gpu-clock", "spark-b", "fail"]
    assert "sudo ip link set enP2p1s0f0np0 mtu 9000" in found["mtu", "spark-b", "fail"]
    assert "netplan" in found["mtu", "spark-b", "fail"]
    assert "cuda-compat on spark-b" in owner.run("up", "it", exit=3).stderr
    assert not a.record("start")

    assert problems(owner, "--only", "sudo", "--only", "model").keys() == {
        ("sudo", "spark-a", "warn"),
        *(
            ("model", spark.name, "unknown") for spark in owner.sparks
        ),  # with no profile, it has passed nothing
    }
    table = owner.run("preflight", "--only", "sudo", "--strict", exit=3).stdout.splitlines()
    assert [line.split() for line in table[:3]] == [
        ["spark-a", "spark-b"],
        ["ssh", "ok", "ok"],
        ["sudo", "warn", "ok"],
    ]

    a.fix()
    b.fix()
    b.inject("rail-cut", hca="rocep1s0f0")
    b.inject("nvml-mismatch")
    found = problems(owner, "qwen-tp2", "--only", "roce", "--only", "driver", exit=3)
    assert {
        ("roce", "spark-a", "fail"),
        ("roce", "spark-b", "fail"),
        ("driver", "spark-b", "fail"),
    } <= found.keys()


def test_the_evidence_holds_no_secret_and_replays_to_the_same_findings(owner, tmp_path):
    (owner.home / "key").write_text("from-a-key-file\n")
    owner.configure(notify=[SECRETS[-1]])
    owner.reaches_all()
    env = {"HF_TOKEN": "typed-in-env", "SOME_PASSWORD": "${vars.word}"}
    llm = small("vllm", nodes=2, api_key_file="../key", env=env)
    side = {
        "engine": "command",
        "command": ["sh", "-c", "echo up $1; exec sleep 600", "--token", "typed-in-args"],
    }
    workloads = {"llm": llm, "side": side | {"ready": {"log": "up"}}}
    owner.profile("it", json.dumps({"vars": {"word": "typed-in-a-var"}, "workloads": workloads}))
    owner["spark-b"].inject("log", line=f"a careless engine prints {' and '.join(SECRETS)}")
    refusal = "NVRM: Check failed: Out of memory [NV_ERR_NO_MEMORY]"
    owner["spark-a"].inject("kernel-log", line=refusal, times=55)
    assert "refused memory many times in a row" in owner.run("up", "it").stderr
    assert problems(owner, "--only", "kernel-log") == {}, "a good launch has come after those lines"
    contexts = owner["spark-a"].record("cuda_context")
    assert "while a workload runs" in owner.run("preflight", "--bandwidth", exit=3).stderr
    assert owner["spark-a"].record("cuda_context") == contexts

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

    replayed = json.loads(
        owner.run("--home", "/nowhere", "preflight", "--from", path, "--json", exit=3).stdout
    )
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


def test_a_launch_is_tried_as_its_rank_will_see_it_while_the_old_one_serves(owner):
    a, b = owner.sparks
    owner.profile("old", llm=small("vllm", in_docker=True, nodes=2))
    owner.run("up", "old")
    tried = len(a.record("docker_run_once"))
    owner.run("restart")
    assert len(a.record("docker_run_once")) == tried > 0, "a warm launch starts no container but its own"
    serving = owner.pids()

    def refusal(**settings):
        owner.profile("new", llm=small("vllm", **{"in_docker": True, "nodes": 1, **settings}))
        return owner.run("up", "new", exit=3).stderr

    assert "has no program /opt/vllm" in refusal(docker={"entrypoint": "/opt/vllm"})
    linked = shutil.copytree(a.home / "models/small", a.home / "linked")
    (linked / "config.json").unlink()
    (linked / "config.json").symlink_to(a.home / "models/small/config.json")
    dangling = refusal(model="/model", docker={"mounts": ["~/linked:/model"]})
    assert "/model/config.json is on the node, but a container of" in dangling

    a.inject("no-toolkit")
    assert "nvidia-container-toolkit" in refusal(model="~/linked")
    a.fix()
    assert owner.findings("new", check="container")["spark-a"]["level"] == "ok"

    images = json.loads((b.home.parent / "docker/images.json").read_text())
    for image in images:
        image["Architecture"] = "amd64" if IMAGES["vllm"] in image["RepoTags"] else "arm64"
    (b.home.parent / "docker/images.json").write_text(json.dumps(images))
    assert "is built for amd64, and the node's architecture is arm64" in refusal(nodes=2, port=8001)

    assert owner.pids() == serving and [len(spark.containers()) for spark in owner.sparks] == [1, 1]

    # A model whose weights lie in a second folder is judged as the container will see it.
    for spark in owner.sparks:
        compressed_checkpoint(spark.home / "it", root="/weights/stored")
    owner.profile("it", llm=small("vllm", True, model="~/it/served", docker={"mounts": ["~/it:/weights"]}))
    assert problems(owner, "it", "--only", "model", "--only", "container") == {}

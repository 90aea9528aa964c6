"""Preflight on healthy nodes and on broken ones."""

import json
import shutil

from tests.support.compressed import compressed_checkpoint
from tests.support.profiles import IMAGES, small
from tests.support.waiting import wait_until
from tests.support.weights import flip_last_byte, shard


def problems(owner, *words, exit=0):
    findings = owner.json("preflight", *words, exit=exit)["findings"]
    # The disk is the real machine's.
    wrong = (one for one in findings if one["level"] != "ok" and one["check"] != "disk")
    return {(one["check"], one["node"], one["level"]): f"{one['message']} {one['remedy']}" for one in wrong}


def test_healthy_nodes_raise_no_alarm_and_are_not_changed(sparks):
    owner = sparks(4)

    assert problems(owner) == {}
    assert problems(owner, "qwen-tp2-vllm") == {}

    for spark in owner.sparks:
        kinds = {entry["kind"] for entry in spark.record()}
        assert kinds - {"docker_run_once"} == {"login", "ping", "cuda_context"}
        assert (len(spark.record("login")), spark.running(), spark.containers()) == (1, [], [])
        assert not (spark.home.parent / "docker/volumes").exists()
    # Each rail is tried once to the next node, not to every node.
    assert len(owner["spark-d"].record("ping")) == 2


def test_many_faults_are_each_named_on_their_node(owner):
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


def test_the_link_that_says_200_and_carries_13(owner):
    assert problems(owner, "--bandwidth", "--only", "bandwidth") == {}
    owner["spark-b"].inject("slow-link")
    owner["spark-b"].inject("gid", index=6)

    assert "13.2 Gb/s to spark-b" in problems(owner, "--bandwidth")["bandwidth", "spark-a", "warn"]

    owner.run("up", "qwen-tp2")
    contexts = owner["spark-a"].record("cuda_context")
    assert "while a workload runs" in owner.run("preflight", "--bandwidth", exit=3).stderr
    assert owner["spark-a"].record("cuda_context") == contexts


def test_drift_and_old_kernel_lines(owner):
    refusal = "NVRM: Check failed: Out of memory [NV_ERR_NO_MEMORY]"
    owner["spark-a"].inject("kernel-log", line=refusal, times=55)
    assert "in a burst" in owner.run("up", "qwen-tp2").stderr
    owner.run("releases", "mark", 1, "good")
    owner.run("restart")
    assert problems(owner) == {}

    owner["spark-b"].inject("driver", version="580.142")
    owner["spark-b"].inject("no-address", hca="roceP2p1s0f0")

    drift = problems(owner, "--only", "drift")["drift", "spark-b", "warn"]
    assert "the driver on spark-b changed from 580.178.04 to 580.142" in drift
    assert "the rails on spark-b changed from enp1s0f0np0 at" in drift


def test_a_frozen_node_fails_one_check_and_the_others_are_still_judged(owner):
    owner.run("status")
    owner["spark-b"].inject("freeze")

    found = problems(owner, exit=3)

    assert found.keys() == {("ssh", "spark-b", "fail")}
    assert "no answer within 4s" in found["ssh", "spark-b", "fail"]


def test_a_rank_that_ends_meanwhile_is_not_taken_for_a_stranger(owner):
    a, b = owner.sparks
    owner.profile("it", llm=small("vllm", nodes=1, recovery={"limit": 0}))
    owner.run("up", "it")
    owner.run("preflight", "qwen-tp2")  # after which the pings go out with the facts
    b.inject("nvidia-smi-hang")  # which holds the verdict back, once spark-a has told of its ports
    pings = len(b.record("ping"))

    checking = owner.start("preflight", "qwen-tp2", "--only", "port")
    wait_until(lambda: len(b.record("ping")) > pings, "the facts to be read")
    a.inject("kill-rank")

    owner.finish(checking)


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
    assert "is built for amd64, and the node's architecture is arm64" in refusal(nodes=2)

    assert owner.pids() == serving and [len(spark.containers()) for spark in owner.sparks] == [1, 1]


def test_weights_in_a_second_folder_are_synced_and_verified(owner):
    a, b = owner.sparks
    compressed_checkpoint(a.home / "it", root="/weights/stored")
    (b.home / "it").mkdir()
    owner.profile(
        "it", llm=small("vllm", True, nodes=2, model="~/it/served", docker={"mounts": ["~/it:/weights"]})
    )

    copies = owner.json("sync", "it")["copies"]
    assert [(copy["name"], len(copy["files"])) for copy in copies] == [
        ("~/it/served", 2),
        ("/weights/stored", 5),
    ]
    assert problems(owner, "it", "--only", "model", "--only", "container") == {}

    flip_last_byte(b.home / "it/stored/tensors" / shard(2))
    states = [(row["model"], row["state"]) for row in owner.json("verify", "it", exit=1)["models"]]
    assert states == [("~/it/served", "same")] * 2 + [("/weights/stored", "different")] * 2

"""Preflight on healthy nodes and on broken ones."""

from tests.support.profiles import small
from tests.support.waiting import wait_until


def problems(owner, *words, exit=0):
    findings = owner.json("preflight", *words, exit=exit)["findings"]
    # The disk is the real machine's.
    wrong = (one for one in findings if one["level"] != "ok" and one["check"] != "disk")
    return {(one["check"], one["node"], one["level"]): f"{one['message']} {one['remedy']}" for one in wrong}


def test_healthy_nodes_raise_no_alarm_and_are_not_changed(sparks):
    owner = sparks(4)

    assert problems(owner) == {}
    assert problems(owner, "qwen-tp2-vllm").keys() <= {
        ("cuda-compat", node, "warn") for node in ("spark-a", "spark-b")
    }

    for spark in owner.sparks:
        assert {entry["kind"] for entry in spark.record()} == {"login", "ping", "cuda_context"}
        assert (len(spark.record("login")), spark.running()) == (1, [])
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

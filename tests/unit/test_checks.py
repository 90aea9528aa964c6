"""Each check of a host, on invented facts: what it finds on spark-b, and that it leaves a healthy node alone."""

from dataclasses import replace

import pytest

from sparkctl.checks import run_checks
from sparkctl.checks.input import CheckInput, KnownGood, Speed
from sparkctl.plan.hosts import host_of
from sparkctl.plan.needs import needs_of
from sparkctl.wire.artifacts import Artifact
from sparkctl.wire.facts import ClockSample, Gpu, GpuProcess
from sparkctl.wire.memory import Memory
from sparkctl.wire.system import (
    Consumer,
    Disk,
    Docker,
    Incident,
    Kernel,
    KernelLog,
    Logind,
    PingResult,
    RailPath,
)
from tests.support.facts import A0, GIB, KERNEL, TOTAL, facts, named, system

NATIVE = "engine: vllm, host: localhost"
IMAGE = f"{NATIVE}, build: {{image: it}}"
COMPAT = "env: {LD_LIBRARY_PATH: '/opt/lib:/opt/compat'}"
NO_LINGER = Logind(lingers=False, removes_ipc=True, kills_processes=False)
TO_A = RailPath("enp1s0f0np0", "10.0.0.1", 9000)
KHO = Memory(TOTAL, 115 * GIB, 115 * GIB, cma_total=0, cma_free=940604 * 1024)
FULL_CACHE = Memory(TOTAL, 110 * GIB, GIB, cached=108 * GIB)
SERVING = Gpu("NVIDIA GB10", "580.178.04", (ClockSample("P0", 2411),), (GpuProcess(7, "vllm", 90 * GIB),))
NEWER_CUDA = "NVIDIA_REQUIRE_CUDA=cuda>=13.2 brand=unknown,driver>=535,driver<536"


def logged(kind, xid=None, time=5000.0):
    return {"kernel_log": KernelLog((Incident(kind, "the line", time, xid=xid),))}


@pytest.fixture
def judge(release_of):
    """Each change goes to spark-b's system, to its facts or to the survey, whichever has that name."""

    def judged(workload=None, image_env=(), **changes):
        def of(holder):
            return {name: changes.pop(name) for name in list(changes) if hasattr(holder, name)}

        model = "" if "comfyui" in (workload or "") else "model: ~/m, "
        text = f"workloads: {{llm: {{{model}nodes: 2, {workload}}}}}"
        groups = release_of(text).groups() if workload else ()
        hosts = [facts(1, system=system()), facts(2, system=system(**of(system())))]
        hosts[1] = replace(hosts[1], **of(hosts[1]))
        for group in groups:
            build = needs_of(group.workload, 1, hosts[1].login).build
            hosts[1] = replace(hosts[1], artifacts={build.key: Artifact(env=image_env)})
        pairs = named(*hosts)
        changes["min_free"] = changes.pop("kernel_min_free", None)
        survey = CheckInput(
            "id",
            [node for node, _ in pairs],
            {node.name: own for node, own in pairs},
            groups=groups,
            **changes,
        )
        return [
            one for one in run_checks(survey, ("gpu-clock", "binary", "image", "model")) if one.level != "ok"
        ]

    return judged


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"workload": NATIVE},
        {"workload": IMAGE, "logind": NO_LINGER, "memlock": 8 * 2**20},
        {"workload": f"{IMAGE}, docker: {{user: '1000'}}", "logind": NO_LINGER},
        {"workload": NATIVE, "logind": replace(NO_LINGER, removes_ipc=False)},
        {"workload": "engine: llama.cpp, args: [--api-key, k]", "memlock": 8 * 2**20},
        {"workload": "engine: vllm, host: localhost"},
        {"workload": "engine: llama.cpp, env: {LLAMA_API_KEY: {file: key}}"},
        {"workload": "engine: comfyui, cwd: ~/c"},
        {"workload": f"{NATIVE}, {COMPAT}", "other_libraries": {"/opt/compat": "595.58.03"}},
        {"workload": NATIVE, "other_libraries": {"/unused": "570.26"}},
        {"workload": IMAGE, "image_env": ("NVIDIA_REQUIRE_CUDA=cuda>=9.0", "CUDA_DRIVER_VERSION=570.26")},
        {"workload": IMAGE, "image_env": ("NVIDIA_REQUIRE_CUDA=cuda>=..", "=")},
        {"workload": IMAGE, "image_env": (f"{NEWER_CUDA} driver>=580,driver<581",)},
        {"workload": f"{IMAGE}, env: {{NVIDIA_DISABLE_REQUIRE: 1}}", "image_env": (NEWER_CUDA,)},
        logged("xid", 43),
        logged("cable", time=1002.0),
        {**logged("xid", 31), "last_ready": {"spark-b": 6000.0}},
        {**logged("driver-oom"), "last_boot_was_clean": False, "last_ready": {"spark-b": 6000.0}},
        {"memory": FULL_CACHE, "large_free_blocks": 0},
        {"memory": Memory(TOTAL, 27 * GIB, 4 * GIB, swap_total=16 * GIB, swap_free=10 * GIB)},
        {"min_free": 4 * GIB},
        {"kernel_min_free": 4 * GIB},
        {"kernels": (Kernel("7.0.0-31", True), Kernel(KERNEL, True))},
        {"echoes": (PingResult(TO_A, "whole"), PingResult(replace(TO_A, address="10.0.0.9"), "none"))},
        {"speeds": [Speed("spark-b", A0, "spark-a", 92.0)]},
        {"known_good": KnownGood(4, {"spark-b": host_of(facts(2))})},
    ],
)
def test_no_false_alarm(judge, changes):
    assert judge(**changes) == []


def known_good(**changes):
    return {"known_good": KnownGood(4, {"spark-b": host_of(facts(2)).model_copy(update=changes)})}


@pytest.mark.parametrize(
    ("changes", "check", "level", "words"),
    [
        (
            {"library": "615.71.09"},
            "driver",
            "fail",
            "libraries are 615.71.09 and the loaded module is 580.178.04",
        ),
        (
            {"workload": f"{NATIVE}, {COMPAT}", "other_libraries": {"/opt/compat": "570.26"}},
            "cuda-compat",
            "fail",
            "take /opt/compat out of LD_LIBRARY_PATH",
        ),
        (
            {"other_libraries": {"/c": "570.26"}, "linker_folders": ("/c",)},
            "cuda-compat",
            "warn",
            "sudo ldconfig",
        ),
        (
            {"workload": f"{IMAGE}, {COMPAT}", "image_env": ("CUDA_DRIVER_VERSION=570.26",)},
            "cuda-compat",
            "warn",
            "libcuda 570.26 from /opt/compat",
        ),
        (
            {"workload": IMAGE, "image_env": (NEWER_CUDA,)},
            "cuda-compat",
            "warn",
            "has 13.0: Docker may refuse",
        ),
        ({"workload": NATIVE, "memory": KHO}, "kernel", "fail", "nvidia-spark-grub-kho"),
        (
            {"workload": "engine: llama.cpp, host: localhost", "memory": KHO},
            "kernel",
            "warn",
            "CmaFree is 940604 kB",
        ),
        (
            {"kernels": (Kernel("7.0.0-31", False), Kernel(KERNEL, True))},
            "kernel",
            "warn",
            "linux-modules-nvidia-580-open-7.0.0-31",
        ),
        ({"boots_newest": False}, "kernel", "warn", "may take kernel 6.14.0-1015-nvidia"),
        ({"kernels": None}, "kernel", "unknown", "/boot"),
        (logged("xid", 119), "kernel-log", "fail", "firmware hung (1 line(s), the last: the line)"),
        (logged("xid", 154, time=None) | {"last_ready": {"spark-b": 6000.0}}, "kernel-log", "fail", "reset"),
        (logged("xid", 120) | {"last_ready": {"spark-b": 6000.0}}, "kernel-log", "warn", "sudo reboot"),
        (logged("xid", 79), "kernel-log", "warn", "fell off the bus"),
        (logged("xid", 31), "kernel-log", "warn", "Xid 31"),
        (logged("nic"), "kernel-log", "fail", "NIC"),
        (logged("pcie"), "kernel-log", "fail", "both rails"),
        (logged("driver-oom"), "kernel-log", "warn", "many times in a row"),
        (logged("oom-kill"), "kernel-log", "warn", "may not be the one that took the memory"),
        (logged("cable"), "kernel-log", "warn", "--bandwidth"),
        ({"last_boot_was_clean": False}, "kernel-log", "warn", "without a shutdown"),
        ({"kernel_log": KernelLog(error="no lines")}, "kernel-log", "unknown", "usermod -aG adm"),
        (
            {"workload": NATIVE, "echoes": (PingResult(TO_A, "none"),)},
            "roce",
            "fail",
            "ping -I enp1s0f0np0 10.0.0.1",
        ),
        (
            {"echoes": (PingResult(TO_A, "unknown", "ping is not installed"),)},
            "roce",
            "unknown",
            "not installed",
        ),
        (
            {"nccl_pins": {"/etc/nccl.conf": 3}},
            "roce",
            "warn",
            "sudo sed -i /NCCL_IB_GID_INDEX/d /etc/nccl.conf",
        ),
        ({"workload": NATIVE, "echoes": (PingResult(TO_A, "small"),)}, "mtu", "fail", "on the switch"),
        ({"speeds": [Speed("spark-b", A0, "spark-a", 13.23)]}, "bandwidth", "warn", "with the cable in"),
        ({"speeds": [Speed("spark-b", A0, "spark-a", 52.0)]}, "bandwidth", "warn", "lspci"),
        (
            {"speeds": [Speed("spark-b", A0, "spark-a", None, "it is not installed")]},
            "bandwidth",
            "unknown",
            "apt install perftest",
        ),
        ({"oom_killers": ("earlyoom",)}, "memory", "warn", "disable --now earlyoom"),
        (
            {
                "memory": Memory(TOTAL, 9 * GIB, GIB, swap_total=16 * GIB),
                "consumers": (Consumer(5, "node", 30 * GIB),),
            },
            "memory",
            "warn",
            "node (pid 5) holds 30.0 GiB",
        ),
        (
            {"root": None, "memory": FULL_CACHE},
            "memory sudo",
            "warn",
            "1.0 GiB free, 108.0 GiB of page cache",
        ),
        ({"root": None, "large_free_blocks": 0}, "memory sudo", "warn", "compact_memory"),
        (
            {"root": None, "large_free_blocks": 0, "memory": FULL_CACHE, "gpu": SERVING},
            "sudo",
            "warn",
            "can be dropped from the page cache",
        ),
        ({"root": None, "kernel_min_free": 4 * GIB}, "min-free sudo", "warn", "vm.min_free_kbytes=4194304"),
        ({"min_free": None}, "min-free", "unknown", "could not be read"),
        ({"workload": NATIVE, "logind": NO_LINGER}, "linger", "warn", "shared memory of llm"),
        (
            {"workload": f"{IMAGE}, docker: {{user: '1000:1000', args: [--ipc=host]}}", "logind": NO_LINGER},
            "linger",
            "warn",
            "enable-linger",
        ),
        (
            {"workload": f"{IMAGE}, docker: {{args: [-u, '1000']}}", "logind": NO_LINGER},
            "linger",
            "warn",
            "of llm",
        ),
        (
            {"workload": IMAGE, "logind": replace(NO_LINGER, kills_processes=True)},
            "linger",
            "warn",
            "kills the memory guard",
        ),
        ({"workload": NATIVE, "memlock": 8 * 2**20}, "memlock", "warn", "nvidia-spark-limits"),
        (
            {"workload": IMAGE, "docker": Docker(error="Permission denied on the socket")},
            "docker",
            "fail",
            "usermod -aG docker",
        ),
        (
            {"docker": Docker(error="docker is not installed", installed=False)},
            "docker",
            "warn",
            "no image can run",
        ),
        ({"docker": Docker("29", has_toolkit=False)}, "docker", "warn", "nvidia-container-toolkit"),
        ({"workload": NATIVE, "disks": (Disk("/home/ops", 0),)}, "disk", "fail", "could not write its log"),
        (
            {"workload": NATIVE, "disks": (Disk("/home/ops", 900 * GIB, read_only=True),)},
            "disk",
            "fail",
            "read-only",
        ),
        ({"workload": NATIVE, "disks": (Disk("/var/lib/docker", 2 * GIB),)}, "disk", "warn", "2.0 GiB free"),
        ({"disks": ()}, "disk", "unknown", "could not be read"),
        (
            known_good(kernel="6.14", cmdline=None),
            "drift",
            "warn",
            f"the kernel on spark-b changed from 6.14 to {KERNEL}",
        ),
        (
            known_good(mtu={"enp1s0f0np0": 1500}),
            "drift",
            "warn",
            "MTU of enp1s0f0np0 on spark-b changed from 1500",
        ),
        (known_good(rails="enp1s0f0np0 at 10.0.0.2"), "drift", "warn", "the rails on spark-b changed"),
    ],
)
def test_each_fault_is_named_with_its_evidence_or_remedy(judge, changes, check, level, words):
    found = judge(**changes)
    assert [(one.check, one.node, one.level) for one in found] == [
        (name, "spark-b", level) for name in check.split()
    ]
    assert words in str(found[0])


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        ("engine: vllm", "llm answers at 192.0.2.1:8000 to anyone"),
        ("engine: sglang, host: localhost, args: [--host, 0.0.0.0]", "api_key_file"),
        ("engine: comfyui, cwd: ~/c, args: [--listen]", "ssh -L 8188:localhost:8188 spark-a"),
    ],
)
def test_a_server_open_to_the_network_without_a_key(judge, workload, words):
    first = judge(workload)[0]
    assert (first.check, first.node, first.level) == ("exposure", "spark-a", "warn")
    assert words in str(first)

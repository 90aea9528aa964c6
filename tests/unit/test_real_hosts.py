"""CMA pages, a driver's pools, small nodes, and what the memory check foretells. Sizes are GiB."""

import errno
from dataclasses import replace

import asyncssh
import pytest

from sparkctl.checks import CHECKS, run_checks
from sparkctl.checks.input import CheckInput
from sparkctl.node.memory import parse_meminfo
from sparkctl.node.system.driver import installed_kernels
from sparkctl.node.weights.images import store_of
from sparkctl.remote.ssh import local_network_hint
from sparkctl.setup.sudo import read_key
from sparkctl.wire.codec import decode
from sparkctl.wire.facts import Gpu, GpuProcess
from sparkctl.wire.guard import GuardSettings
from sparkctl.wire.memory import Memory, kho_is_on
from sparkctl.wire.ranks import Baseline
from sparkctl.wire.system import Docker, Kernel
from tests.support.facts import GIB, KERNEL, TOTAL, facts, named, system

SMALL = int(57.7 * GIB)


def meminfo(available, free, cma_total=0, cma_free=0):
    sizes = {"MemAvailable": available, "MemFree": free, "CmaTotal": cma_total, "CmaFree": cma_free}
    rows = "".join(f"{name}: {int(size * 2**20)} kB\n" for name, size in sizes.items())
    return parse_meminfo(f"MemTotal: {TOTAL // 1024} kB\n{rows}")


def fraction(value):
    return f"engine: vllm, args: [--gpu-memory-utilization, '{value}']"


@pytest.fixture
def judge(release_of):
    def judged(check, own, workload=None, guard=None, **changes):
        text = f"workloads: {{llm: {{model: ~/m, {workload}}}}}"
        ((node, _),) = named(own)
        groups = release_of(text).groups() if workload else ()
        guards = {node.name: guard} if guard else {}
        survey = CheckInput("id", [node], {node.name: own}, groups=groups, guards=guards, **changes)
        (finding,) = run_checks(survey, CHECKS.keys() - {check})
        return finding

    return judged


@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        ((115, 113, 0, 9.5), (105.5, 103.5)),
        ((9, 9.5, 0, 9.5), (0, 0)),
        ((115, 113, 0.125, 0.125), (114.875, 112.875)),
    ],
)
def test_free_cma_pages_count_neither_as_available_nor_as_free(reading, expected):
    memory = meminfo(*reading)
    assert (memory.available / GIB, memory.free / GIB) == expected
    assert memory.available + memory.withheld == reading[0] * GIB


def test_facts_that_were_saved_before_still_show_the_kernels_fault(judge):
    saved = {"total": TOTAL, "available": 115 * GIB, "free": 115 * GIB, "cma_free": 940604 * 1024}
    assert "CmaFree is 940604 kB" in judge("kernel", facts(memory=decode(Memory, saved))).message


@pytest.mark.parametrize(
    ("cma", "by_default", "words", "level"),
    [
        ((0, 9.7), False, "ro", "warn"),
        ((0, 0), True, "ro", "warn"),
        ((0, 0), True, "ro kho=off", "ok"),
        ((0, 0), False, "ro kho=on", "warn"),
        ((1, 0.9), False, "ro cma=1G", "ok"),
    ],
)
def test_kexec_handover_is_known_by_its_pages_or_by_the_kernels_settings(
    judge, cma, by_default, words, level
):
    own = system(kernels=(Kernel(KERNEL, True, by_default),))
    assert judge("kernel", facts(memory=meminfo(115, 113, *cma), cmdline=words, system=own)).level == level


@pytest.mark.parametrize(
    ("words", "expected"),
    [("kho=0", False), ("kho=off kho=on", True), ("x.kho=off kho_scratch=0", True), ('A="kho=off"', False)],
)
def test_the_last_kho_on_the_command_line_wins(words, expected):
    assert kho_is_on(words, True) is expected


def test_an_upgrade_to_such_a_kernel_is_warned_of_before_the_reboot(judge, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKCTL_HOST_ROOT", str(tmp_path))
    newer = "7.0.0-1019-nvidia"
    files = {
        f"boot/vmlinuz-{newer}": "",
        f"boot/config-{newer}": "CONFIG_KEXEC_HANDOVER=y\nCONFIG_KEXEC_HANDOVER_ENABLE_DEFAULT=y\n",
        f"lib/modules/{newer}/modules.dep": "kernel/nvidia-580-open/nvidia.ko:",
        "etc/default/grub.d/kho.cfg": '# GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX kho=off"',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert "grub-kho" in judge("kernel", facts(system=system(kernels=installed_kernels()))).remedy
    (tmp_path / name).write_text(text.removeprefix("# "))
    assert judge("kernel", facts(system=system(kernels=installed_kernels()))).level == "ok"


def test_admission_does_not_count_on_cma_pages(judge):
    finding = judge(
        "memory", facts(memory=meminfo(115, 113, 0, 9.5)), "engine: vllm, memory: {needs: 110GiB}"
    )
    assert finding.level == "fail" and "9.5 GiB of CMA pages" in finding.message


@pytest.mark.parametrize(
    ("workload", "changes", "level", "way_out"),
    [
        ("engine: vllm", {}, "ok", ""),
        (fraction(0.85), {}, "ok", ""),
        (fraction(0.88), {}, "warn", "`guard: {act: 1GiB}`"),
        (fraction(0.88), {"guard": GuardSettings(act=GIB)}, "ok", ""),
        (fraction(0.89), {}, "fail", "`guard: {act: 512MiB}`"),
        (fraction(0.89), {"guard": GuardSettings(act=GIB // 2)}, "ok", ""),
        (fraction(0.893), {}, "fail", "`guard: {act: 512MiB}`"),
        (fraction(0.893), {"guard": GuardSettings(act=GIB // 2)}, "ok", ""),
        (fraction(0.89), {"pinned": True}, "warn", "`guard.act`"),
        (fraction(0.92), {}, "fail", "`guard: watch`"),
        (fraction(0.92), {"guard": GuardSettings(watch=True)}, "ok", ""),
        (fraction(0.85), {"guard": GuardSettings(act=8 * GIB)}, "fail", "`guard: {act: 5GiB}`"),
        ("engine: vllm, args: [--kv-cache-memory-bytes, 107G]", {}, "warn", "`guard.act`"),
        ("engine: vllm, args: [--kv-cache-memory-bytes, 200G]", {}, "fail", "leave 94.0 GiB more"),
        ("engine: vllm, memory: {needs: 9G}, args: [--kv-cache-memory-bytes, 200G]", {}, "fail", "KV cache"),
        ("engine: vllm, args: [--kv-cache-memory-bytes, 20G]", {}, "ok", ""),
        ("engine: llama.cpp, memory: {needs: 113GiB}", {}, "warn", "`guard.act`"),
    ],
)
def test_what_the_guard_would_do_after_the_load_is_foretold(judge, workload, changes, level, way_out):
    finding = judge("memory", facts(), workload, **changes)
    assert finding.level == level
    assert level == "ok" or (way_out in finding.remedy and "lower memory fraction" in finding.remedy)


@pytest.mark.parametrize(
    ("workload", "level"),
    [("engine: vllm", "ok"), ("engine: sglang", "ok"), (fraction(0.7), "ok"), (fraction(0.85), "fail")],
)
def test_a_64_gb_spark_takes_the_defaults_and_not_a_fraction_meant_for_128(judge, workload, level):
    assert judge("memory", facts(memory=Memory(SMALL, 51 * GIB, 51 * GIB)), workload).level == level


@pytest.mark.parametrize(
    ("driver", "root", "holder", "due", "level", "remedy"),
    [
        ("595.58.03", "helper", 0, None, "ok", ""),
        ("595.58.03", None, 0, None, "fail", "only root can take back"),
        ("595.58.03", "helper", 100, None, "fail", "python3 (pid 7) holds"),
        ("580.178.04", "helper", 0, None, "fail", "free some memory"),
        ("580.178.04", None, 0, Baseline(115 * GIB, 6 * GIB), "ok", ""),
    ],
)
def test_memory_that_a_launch_would_get_back_counts(judge, driver, root, holder, due, level, remedy):
    gpu = Gpu("NVIDIA GB10", driver, processes=(GpuProcess(7, "python3", holder * GIB),) * bool(holder))
    own = facts(available=12.7, gpu=gpu, system=system(root=root))
    finding = judge("memory", own, fraction(0.8), memory_due={"spark-a": due} if due else {})
    assert finding.level == level and remedy in (finding.remedy or "")


def test_a_spark_whose_gpu_has_the_other_name_is_a_spark(judge):
    assert judge("gpu", facts(gpu=Gpu("NVIDIA JMJWOA-Generic-GPU"))).level == "ok"


def test_a_login_that_is_older_than_the_group_is_not_told_to_join_it_again(judge):
    refused = Docker(error="permission denied while trying to connect to the docker API")
    for docker, advised in ((refused, True), (replace(refused, needs_new_login=True), False)):
        assert ("usermod" in judge("docker", facts(system=system(docker=docker))).remedy) is advised


def test_containerds_store_has_its_own_folder_and_states_compressed_sizes(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKCTL_HOST_ROOT", str(tmp_path))
    info = {"DockerRootDir": "/data", "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
    assert store_of(info) == (tmp_path / "var/lib/containerd", 2)
    (tmp_path / "etc/containerd").mkdir(parents=True)
    (tmp_path / "etc/containerd/config.toml").write_text('root = "/big/layers"\n[plugins]\nroot = "/no"')
    assert store_of(info)[0] == tmp_path / "big/layers"
    assert tuple(map(str, store_of(info | {"DriverStatus": None}))) == ("/data", "1")


@pytest.mark.parametrize("form", ["pkcs8-pem", "openssh"])
@pytest.mark.parametrize("kind", ["ssh-ed25519", "ssh-rsa", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp521"])
def test_setup_reads_any_key_that_the_login_could(tmp_path, kind, form):
    key = asyncssh.generate_private_key(kind)
    key.write_private_key(tmp_path / "key", form)
    assert read_key(tmp_path / "key").asbytes() == key.public_data


def test_no_route_on_a_mac_names_the_privacy_setting():
    one = OSError(errno.EHOSTUNREACH, "No route to host")
    assert "Local Network" in local_network_hint(one, "darwin")
    assert "Local Network" in local_network_hint(OSError(f"Multiple exceptions: {one}, {one}"), "darwin")
    assert not local_network_hint(one, "linux")
    assert not local_network_hint(OSError(errno.ECONNREFUSED, "Connection refused"), "darwin")

"""What the agent makes of a node's files and tools. See fixtures/hosts/README.md for where the saved ones are from."""

import os
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkctl.node import boot
from sparkctl.node.execute import KEPT_OUTPUT, execute
from sparkctl.node.system import account, docker, driver, kernel_log, pressure
from sparkctl.roce.perftest import parse_gigabits
from sparkctl.wire.requests import Execute
from sparkctl.wire.system import Consumer, Kernel, Logind

SAVED = Path(__file__).parents[1] / "fixtures/hosts"
REFUSAL = "NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)"


def kinds(text):
    return [(one.kind, one.xid, one.count) for one in kernel_log.parse(text).incidents]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKCTL_HOST_ROOT", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def test_saved_kernel_logs():
    assert kinds((SAVED / "kernel-healthy.captured.log").read_text()) == [("cable", None, 1)]
    assert kinds((SAVED / "kernel-troubled.captured.log").read_text()) == [
        *(("xid", number, 1) for number in (13, 31, 119, 120, 154)),
        *((kind, None, 1) for kind in ("pcie", "nic", "cable")),
    ]
    # Not the boot before, and not a container that met its own limit.
    korean = kernel_log.parse((SAVED / "kernel-korean.invented.log").read_text()).incidents
    assert [(one.kind, one.xid) for one in korean] == [("oom-kill", None), ("xid", 43)]
    assert korean[0].time == datetime.fromisoformat("2026-11-03T14:20:00Z").timestamp()


@pytest.mark.parametrize(
    ("count", "apart", "expected"), [(56, 60, []), (19, 0, []), (172, 0, [("driver-oom", None, 160)])]
)
def test_the_drivers_refusals_count_only_in_a_burst(count, apart, expected):
    times = (
        datetime.fromtimestamp(1.8e9 + number * apart).astimezone().isoformat() for number in range(count)
    )
    assert kinds("".join(f"{time} spark kernel: {REFUSAL}\n" for time in times)) == expected


@pytest.mark.parametrize(
    "text", ["", "-- No entries --\n", "-- Keine Einträge --\n", "Hint: You are currently not seeing"]
)
def test_a_log_without_a_kernel_line_is_unreadable_and_not_clean(text):
    assert kernel_log.parse(text).error


def test_a_bandwidth_is_read_only_from_a_row():
    saved = (SAVED / "ib_write_bw.invented.txt").read_text()
    assert parse_gigabits(saved) == parse_gigabits(saved.replace("13.23", "13,23")) == 13.23
    assert parse_gigabits(saved[: saved.index(" 65536")]) is None
    assert parse_gigabits(saved.replace("Gb/sec", "MB/sec")) is None


@given(
    st.sampled_from(sorted(SAVED.glob("*.*.[lt]*"))),
    st.integers(0, 1500),
    st.integers(0, 40),
    st.text(max_size=20),
)
def test_garbled_output_breaks_no_parser(file, start, length, junk):
    saved = file.read_text()
    text = saved[:start] + junk + saved[start + length :]
    assert all(one.line in text for one in kernel_log.parse(text).incidents)
    assert (parse_gigabits(text) or 0) >= 0
    assert pressure.parse_buddyinfo(text) is None
    assert pressure.parse_status(1, f"Name:{text}") is None


def test_kernels_are_ordered_by_number_and_known_by_their_modules(root):
    assert driver.installed_kernels() is None
    for version, modules in (
        ("6.9.0-1-nvidia", "updates/dkms/nvidia.ko.zst:"),
        ("6.17.0-1032-nvidia", "nvidia-fs.ko:"),
    ):
        root(f"boot/vmlinuz-{version}")
        root(f"lib/modules/{version}/modules.dep", modules)
    root("boot/vmlinuz-7.0.0-31")
    root("boot/vmlinuz.old")
    assert driver.installed_kernels() == (
        Kernel("7.0.0-31", None),
        Kernel("6.17.0-1032-nvidia", False),
        Kernel("6.9.0-1-nvidia", True),
    )
    root("etc/default/grub", '#GRUB_DEFAULT=saved\r\nGRUB_DEFAULT="0" # the first\r\n')
    assert driver.boots_newest()
    root("etc/default/grub.d/mine.cfg", "GRUB_DEFAULT=saved")
    assert not driver.boots_newest()


def test_libraries_are_known_by_what_the_link_leads_to(root):
    own = root("usr/lib/aarch64-linux-gnu/libcuda.so.580.142")
    own.with_name("libcuda.so.1").symlink_to(own.name)
    compat = root("compat/libcuda.so.595.58.03").parent
    (compat / "libcuda.so.1").symlink_to("libcuda.so.595.58.03")
    (root("gone/x").parent / "libcuda.so.1").symlink_to("libcuda.so.570.26")
    root("etc/ld.so.conf.d/00-compat.conf", f"# 호환\n{compat}\n")
    root(
        "etc/ld.so.conf.d/aarch64-linux-gnu.conf",
        "/usr/local/lib/aarch64-linux-gnu\n/lib/aarch64-linux-gnu\n",
    )
    root("etc/ld.so.conf.d/later.conf", "/opt/later\n")
    assert driver.own_library() == "580.142"
    assert driver.libraries_in([str(compat), str(compat.with_name("gone")), "/nowhere"]) == {
        str(compat): "595.58.03"
    }
    assert driver.linker_folders() == [str(compat), "/usr/local/lib/aarch64-linux-gnu"]


def test_settings_files(root):
    assert account.read_logind() is None
    root("run/systemd/system/unit")
    root("etc/systemd/logind.conf", "[Login]\n#RemoveIPC=yes\nKillUserProcesses = True\n")
    assert account.read_logind() == Logind(lingers=False, removes_ipc=True, kills_processes=True)
    root("etc/systemd/logind.conf.d/50.conf", "[Login]\nRemoveIPC=no\n")
    assert not account.read_logind().removes_ipc

    root("etc/nccl.conf", "NCCL_IB_GID_INDEX=-1\n")
    root("home/.nccl.conf", b"# \xff\xfe\nNCCL_DEBUG=INFO\nNCCL_IB_GID_INDEX=3\r\n")
    assert account.nccl_pins() == {"~/.nccl.conf": 3}

    root(
        "proc/self/limits", "Max locked memory         65536                8388608              bytes     \n"
    )
    assert account.memlock() == 8388608
    root("etc/docker/daemon.json", '{"data-root": "/data"}')
    assert docker.data_folder().endswith("/data")
    root("etc/docker/daemon.json", "[{")
    assert docker.data_folder().endswith("/var/lib/docker")
    root("proc/stat", "btime soon\n")
    assert boot.began() is None


def test_processes_and_free_blocks(root):
    root("proc/2/status", "Name:\tkthreadd\n")
    root("proc/7/status", "Name:\tearlyoom\nRssAnon:\t     100 kB\n")
    root("proc/9/status", "Name:\tWeb Content\nRssAnon:\t 2048 kB\nRssFile:\t 999 kB\nRssShmem:\t 1024 kB\n")
    consumers, killers = pressure.read_processes()
    assert (consumers[0], killers) == (Consumer(9, "Web Content", 3 * 2**20), ("earlyoom",))
    zones = "Node 0, zone      DMA  1 1 1 1 1 1 1 1 1 7 7\nNode 0, zone   Normal  9 9 9 9 9 9 9 9 9 {} \n"
    assert [pressure.parse_buddyinfo(zones.format(rest)) for rest in ("0 0", "2 3", "x")] == [0, 5, None]


@pytest.mark.parametrize(
    ("script", "timeout", "code", "ending"),
    [
        ("seq 300000; echo bad >&2; exit 7", 60, 7, "300000\nbad\n"),
        ("sleep 5 & echo left", 60, 0, "left\n"),
        ("exec >&- 2>&-; sleep 60", 0.2, None, ""),
        ("exec yes ''", 0.3, None, ""),
    ],
)
def test_a_command_ends_in_time_and_in_bounded_memory(script, timeout, code, ending):
    done = execute(Execute(("sh", "-c", script), timeout))
    assert done.code == code
    assert done.output.endswith(ending) and len(done.output) <= KEPT_OUTPUT


def test_a_command_that_prints_until_its_time_is_up_is_never_said_to_have_ended():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])  # on one core, it runs as soon as its pipe is closed
    try:
        assert {execute(Execute(("yes",), 0.01)).code for _ in range(50)} == {None}
    finally:
        os.sched_setaffinity(0, cores)

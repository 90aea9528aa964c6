"""The recorder's file and its view of the processes, on a host made of a few files."""

import os
import random
import time

import pytest

from sparkctl.node import host
from sparkctl.node.recorder import requests, ring
from sparkctl.node.recorder.loop import GIVES_WAY_FOR, Allowance, Recorder
from sparkctl.node.recorder.sizes import PAGE, Sizes
from sparkctl.node.system import kernel_log
from sparkctl.units import GIB
from sparkctl.wire.facts import GpuProcess
from sparkctl.wire.guard import Sample
from sparkctl.wire.recording import Entry, ExamineRecording, MemoryReading, ProcessSize, ReadRecording


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(host.ROOT_VARIABLE, str(tmp_path))
    monkeypatch.setattr(ring, "SLOTS", 256)
    ring._newest_at.cache_clear()
    host.state_dir().mkdir(parents=True)
    (tmp_path / "proc").mkdir()
    return tmp_path


def write(*entries):
    writer = ring.Writer()
    for entry in entries:
        writer.add(entry)
    os.close(writer._file)


def readings(times):
    return [Entry(0, float(when), MemoryReading(int(when) * GIB, GIB, 0)) for when in times]


def read(after):
    return [entry.number for entry in requests.read(ReadRecording(after)).entries]


def test_the_file_stops_growing_and_a_new_writer_goes_on_from_the_last():
    assert read(0) == []
    write(*readings(range(300)))
    write(*readings(range(300, 600)))
    assert ring.path().stat().st_size == 256 * ring.SLOT
    assert read(590) == list(range(591, 601))
    assert read(7) == list(range(345, 601)), "a reader that was away gets what is left"
    assert read(600) == []
    assert read(10_000) == read(0), "the file was deleted and begun again"


@pytest.mark.parametrize("seed", range(20))
def test_what_a_power_cut_spoils_is_left_out_and_the_rest_is_read(seed):
    dice = random.Random(seed)
    write(*readings(range(100)))
    spoiled = set(dice.sample(range(85, 101), 4))
    with ring.path().open("r+b") as file:
        for number in spoiled:
            file.seek(number * ring.SLOT + dice.choice([0, 20]))
            file.write(dice.choice([bytes(40), dice.randbytes(40)]))
    write(*readings([1000]))
    times, after = [], 0
    while entries := requests.read(ReadRecording(after)).entries:
        times, after = times + [entry.time for entry in entries], entries[-1].number
    assert times == [*(when for when in range(100) if when + 1 not in spoiled), 1000]


def test_an_entry_that_is_too_long_for_its_slot_keeps_the_processes_that_come_first():
    dice = random.Random(0)
    many = tuple(
        ProcessSize(pid, dice.randbytes(16).hex(), GIB, 0, dice.randbytes(30).hex()) for pid in range(6)
    )
    write(Entry(0, 1.0, MemoryReading(GIB, GIB, 0, None, many)))
    (entry,) = ring.search(0, 10)
    assert 3 <= len(kept := entry.memory.processes) < 6 and kept == many[: len(kept)]


def test_after_a_boot_it_finds_the_minutes_before_the_silence(node):
    now = int(time.time())
    write(*readings(range(now - 9000, now - 8000, 10)), *readings(range(now - 20, now)))
    (node / "proc/stat").write_text(f"btime {now - 60}\n")
    found = requests.examine(ExamineRecording(before_boot=True))
    assert [entry.time for entry in found.entries] == [*range(now - 8610, now - 8000, 10), now - 20]


def test_a_process_is_as_large_as_its_own_memory_and_its_share_of_the_gpu(node):
    def run(pid, name, gib):
        (node / f"proc/{pid}").mkdir(exist_ok=True)
        (node / f"proc/{pid}/statm").write_text(f"{int(gib and 99)} {gib * GIB // PAGE + 9} 9 0 0 0 0\n")
        (node / f"proc/{pid}/comm").write_text(f"{name}\n")

    for pid, name, gib in (
        (2, "kthreadd", 0),
        (10, "vllm", 3),
        (11, "java", 6),
        (12, "code", 5),
        (13, "x", 4),
    ):
        run(pid, name, gib)
    sizes, model = Sizes(), GpuProcess(10, "VLLM::EngineCore", 90 * GIB)
    assert [one.pid for one in sizes.notable(0, sizes.ordinary(), [model], {})] == [10, 11, 12]

    run(14, "rsync", 1)
    stray = GpuProcess(15, "/usr/bin/python3 train.py --token hunter2", 2 * GIB)
    assert sizes.notable(20, sizes.ordinary(), [model, stray], {10: "qwen", 15: ""})[:3] == (
        ProcessSize(15, "python3", 2 * GIB, 2 * GIB, ""),
        ProcessSize(14, "rsync", GIB, GIB, None),
        ProcessSize(10, "vllm", 93 * GIB, 0, "qwen"),
    )
    assert not any(one.grown for one in sizes.notable(70, sizes.ordinary(), [model, stray], {}))


def test_early_syncs_come_in_a_burst_and_are_bounded_over_a_day():
    allowance = Allowance(120, 10.0)
    taken = [allowance.take(float(second)) for second in range(86400)]
    assert all(taken[:120]) and sum(taken) <= 8640 + 120


def test_a_flood_in_the_kernels_log_hides_no_other_line():
    said = [
        "mlx5_core 0000:01:00.0 enp1s0f0np0: Link up",
        "NVRM: Xid (PCI:000f:01:00): 31, pid=3003984, name=python3",
        "Memory cgroup out of memory: Killed process 4242 (python3) total-vm:9kB",
        *(f"NVRM: nvCheckOkFailedNoLog: Out of memory [NV_ERR_NO_MEMORY] {n}" for n in range(100)),
    ]
    lines = kernel_log.parse_notable("\n".join(f"2026-12-27T03:00:00+00:00 a kernel: {one}" for one in said))
    kinds = [(line.kind, line.xid) for line in kernel_log.thinned(lines, 5)]
    assert kinds == [("xid", 31), ("oom-kill", None), *[("driver-oom", None)] * 3]


def test_the_recorder_looks_at_no_process_while_the_guard_acts(node):
    (node / "proc/10").mkdir()
    (node / "proc/10/statm").write_text(f"99 {GIB // PAGE} 0 0 0 0 0\n")
    recorder, began = Recorder(), time.monotonic()
    recorder.see(Sample(began, GIB, GIB, 0))
    recorder.give_way()
    assert [one.pid for one in recorder._memory(began).processes] == [10]
    assert time.monotonic() - began >= GIVES_WAY_FOR


def test_a_file_that_is_deleted_under_its_writer_begins_again():
    writer, (first, second) = ring.Writer(), readings([1, 2])
    writer.add(first)
    ring.path().unlink()
    writer.add(second)
    os.close(writer._file)
    assert [entry.time for entry in ring.search(0, 10)] == [2]

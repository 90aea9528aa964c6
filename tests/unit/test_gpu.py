"""The figures are published readings of GB10s. The rows that carry them are put together here."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkctl.node.gpu import parse_gpu, parse_module_version, parse_processes
from sparkctl.node.memory import parse_meminfo
from sparkctl.node.network import parse_interfaces
from sparkctl.policy.gpu_clock import judge_clock
from sparkctl.wire.facts import ClockSample, GpuProcess


def row(pstate, mhz, watts="[N/A]", reasons="0x0000000000000000"):
    return f"NVIDIA GB10, 580.173.02, {pstate}, {mhz}, {watts}, 96, {reasons}\n"


@pytest.mark.parametrize(
    ("rows", "cap", "level"),
    [
        ([row("P8", 208, 5.3)], None, "unknown"),
        ([row("P8", 208)], 2200, "unknown"),
        (["NVIDIA GB10, 580.173.02, P0, 208, 5.3, 0, 0x0000000000000001"] * 3, None, "unknown"),
        ([row("P0", "[N/A]")], None, "unknown"),
        ([row("P0", 2411, 11.17)], None, "ok"),
        ([row("P0", 2170, 93, "0x0000000000000004")], None, "ok"),
        ([row("P0", 2184)], 2200, "ok"),
        ([row("P0", 1680)], 1680, "ok"),
        ([row("P0", 1680)], None, "warn"),
        ([row("P0", 507, 10)] * 3, None, "fail"),
        ([row("P0", 630, 15), row("P0", 650, 18), row("P0", 640, 16)], None, "fail"),
        ([row("P0", 1989)] * 3, 2000, "ok"),
        ([row("P0", 858, 20)] * 3, 2200, "fail"),
        ([row("P0", 507), row("P0", 2411)], None, "ok"),
        ([row("P0", 507), row("P8", 208)], None, "unknown"),
        ([row("P0", 800, 60, "0x0000000000000040")] * 3, None, "warn"),
        (["No devices were found"], None, "unknown"),
    ],
)
def test_the_clock(rows, cap, level):
    verdict = judge_clock([sample for text in rows for sample in parse_gpu(text).samples], cap)
    assert verdict.level == level
    assert ("unplug the brick" in (verdict.remedy or "")) == (level == "fail")


def test_any_field_may_be_missing():
    gpu = parse_gpu("NVIDIA GB10, 580.142, [N/A], [N/A], [N/A], [Not Supported], [N/A]")
    assert (gpu.driver, gpu.samples) == ("580.142", (ClockSample(None, None),))
    assert parse_processes("23335, VLLM::Worker_TP0, 123190\n7, a, b, [N/A]\n", {7: "r"}) == (
        GpuProcess(23335, "VLLM::Worker_TP0", 123190 << 20),
        GpuProcess(7, "a, b", None, "r"),
    )


def test_the_modules_version_is_not_the_compilers():
    text = (
        "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  580.173.02  Release Build  (builder@host)\n"
        "GCC version:  gcc version 13.3.0 (Ubuntu 13.3.0-6ubuntu2~24.04.1)\n"
    )
    assert parse_module_version(text) == "580.173.02"


@given(st.text(alphabet='0123456789xP,.[]{}:" \nNAinfe-²'))
def test_garbled_output_is_unknown_and_never_a_crash(text):
    assert parse_meminfo(text) is None
    assert not parse_interfaces(text)
    assert judge_clock(parse_gpu(text).samples, None).level in ("unknown", "ok", "warn", "fail")
    assert all(process.pid >= 0 for process in parse_processes(text, {}))

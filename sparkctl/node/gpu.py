"""What `nvidia-smi` says. On a GB10 any field may be `[N/A]`, and the memory totals always are."""

import math
import re
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from sparkctl.node import cuda, host
from sparkctl.node.memory import read_memory
from sparkctl.wire.facts import STUCK_BELOW_MHZ, ClockSample, Gpu, GpuProcess
from sparkctl.wire.recording import GpuReading

FIELDS = "name,driver_version,pstate,clocks.sm,power.draw,utilization.gpu,clocks_event_reasons.active"
DEADLINE = 4.0
SAMPLES_IF_SLOW = 3
SAMPLE_SPACING = 0.15
SAMPLES_WHEN_WOKEN = 5
# The driver has been refused memory with 3 GiB free, however much of the page cache could go.
FREE_TO_WAKE = 4 * 2**30

# In a memory wedge one call blocks for ten minutes, and more of them make it worse.
_one_at_a_time = threading.Lock()


def parse_gpu(text: str) -> Gpu:
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split(",")]
        if len(cells) == len(FIELDS.split(",")) and cells[0] != "name":
            name, driver, pstate, mhz, watts, utilization, reasons = cells
            sample = ClockSample(
                pstate=pstate if re.fullmatch(r"P\d+", pstate) else None,
                mhz=_whole(mhz),
                watts=_number(watts),
                utilization=_whole(utilization),
                reasons=int(reasons, 16) if re.fullmatch(r"0x[0-9a-fA-F]+", reasons) else None,
            )
            return Gpu(name, driver if re.fullmatch(r"\d+(\.\d+)+", driver) else None, (sample,))
    return Gpu(error=f"nvidia-smi printed no GPU: {' '.join(text.split())[:200] or 'nothing'}")


def parse_processes(text: str, owners: dict[int, str]) -> tuple[GpuProcess, ...]:
    rows = re.findall(r"^\s*(\d+),\s*(.*),\s*([^,\n]*)$", text, re.MULTILINE)
    return tuple(
        GpuProcess(int(pid), name, None if (mib := _whole(used)) is None else mib << 20, owners.get(int(pid)))
        for pid, name, used in rows
    )


def parse_module_version(text: str) -> str | None:
    """From `/proc/driver/nvidia/version`, whose second line has the compiler's version."""
    match = re.search(r"^NVRM version:.*?\s(\d{3,}(?:\.\d+)+)\s", text, re.MULTILINE)
    return match[1] if match else None


def read_gpu(owners: dict[int, str], *, query_gpu: bool = True, open_context: bool = False) -> Gpu:
    """With `open_context`, a GPU that nobody uses gets a CUDA context while its clock is read."""
    if not _one_at_a_time.acquire(timeout=DEADLINE):
        return Gpu(error="nvidia-smi is still busy with an earlier call", hung=True)
    try:
        gpu = _sample_until_sure(_looks_slow, SAMPLES_IF_SLOW) if query_gpu else Gpu()
        if gpu.error:
            return gpu
        listed = _query("--query-compute-apps=pid,process_name,used_memory")
        gpu = replace(gpu, processes=parse_processes(listed.out, owners) if listed.code == 0 else None)
        is_idle = gpu.samples and gpu.samples[-1].pstate != "P0"
        return _woken(gpu, busy=bool(owners)) if open_context and is_idle else gpu
    finally:
        _one_at_a_time.release()


def read_briefly() -> tuple[GpuReading, bool]:
    """One sample with the temperature, and whether nvidia-smi hung."""
    output = _query(f"--query-gpu={FIELDS},temperature.gpu")
    if output.code != 0:
        return GpuReading(error=output.complaint[:200]), output.code is None
    figures, _, celsius = output.out.strip().rpartition(",")
    gpu = parse_gpu(figures)
    return GpuReading(next(iter(gpu.samples), None), _whole(celsius), gpu.error), False


def report() -> str:
    """All that nvidia-smi knows."""
    output = _run("-q")
    if output.code != 0:
        raise host.NodeError(output.complaint)
    return output.out


def _sample_until_sure(is_doubtful: Callable[[ClockSample], bool], most: int) -> Gpu:
    gpu = _sample()
    samples = list(gpu.samples)
    while samples and len(samples) < most and is_doubtful(samples[-1]):
        time.sleep(SAMPLE_SPACING)  # a clock on its way up is not stuck
        samples += _sample().samples or [ClockSample(None, None)]
    return replace(gpu, samples=tuple(samples))


def _woken(gpu: Gpu, *, busy: bool) -> Gpu:
    if busy or gpu.processes != ():
        return replace(gpu, not_woken="a workload runs there" if busy else "the GPU may be in use")
    if (memory := read_memory()) is None or memory.free < FREE_TO_WAKE:
        return replace(gpu, not_woken="under 4 GiB of memory is free")
    try:
        with cuda.context():
            awake = _sample_until_sure(lambda one: (one.mhz or 0) < STUCK_BELOW_MHZ, SAMPLES_WHEN_WOKEN)
    except host.NodeError as error:
        return replace(gpu, not_woken=str(error))
    if awake.error:
        return replace(gpu, not_woken=awake.error)
    rising = (awake.samples[-1].mhz or 0) >= STUCK_BELOW_MHZ
    return replace(gpu, samples=awake.samples[-1 if rising else -SAMPLES_IF_SLOW :])


def _sample() -> Gpu:
    output = _query(f"--query-gpu={FIELDS}")
    if output.code != 0:
        return Gpu(error=output.complaint, hung=output.code is None)
    return parse_gpu(output.out)


def _query(query: str) -> host.Output:
    return _run(query, "--format=csv,noheader,nounits")


def _run(*arguments: str) -> host.Output:
    if host.still_stuck("nvidia-smi"):
        return host.Output(None, "", "an earlier nvidia-smi still has not returned")
    return host.run(["nvidia-smi", *arguments], timeout=DEADLINE)


def _looks_slow(sample: ClockSample) -> bool:
    return sample.pstate == "P0" and sample.mhz is not None and sample.mhz < STUCK_BELOW_MHZ


def _number(cell: str) -> float | None:
    try:
        value = float(cell.split()[0])
    except (ValueError, IndexError):
        return None
    return value if math.isfinite(value) else None


def _whole(cell: str) -> int | None:
    value = _number(cell)
    return None if value is None else round(value)

"""What `nvidia-smi` says. On a GB10 any field may be `[N/A]`, and the memory totals always are."""

import math
import re
import threading
import time

from sparkctl.node import host
from sparkctl.wire.facts import STUCK_BELOW_MHZ, ClockSample, Gpu, GpuProcess

FIELDS = "name,driver_version,pstate,clocks.sm,power.draw,utilization.gpu,clocks_event_reasons.active"
DEADLINE = 4.0
SAMPLES_IF_SLOW = 3
SAMPLE_SPACING = 0.15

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


def read_gpu(owners: dict[int, str]) -> Gpu:
    if not _one_at_a_time.acquire(timeout=DEADLINE):
        return Gpu(error="nvidia-smi is still busy with an earlier call", hung=True)
    try:
        gpu = _sample()
        if gpu.error:
            return gpu
        samples = list(gpu.samples)
        while len(samples) < SAMPLES_IF_SLOW and _looks_slow(samples[-1]):
            time.sleep(SAMPLE_SPACING)  # a clock on its way up is not stuck
            samples += _sample().samples or [ClockSample(None, None)]
        listed = _query("--query-compute-apps=pid,process_name,used_memory")
        found = parse_processes(listed.out, owners) if listed.code == 0 else None
        return Gpu(gpu.name, gpu.driver, tuple(samples), found)
    finally:
        _one_at_a_time.release()


def _sample() -> Gpu:
    output = _query(f"--query-gpu={FIELDS}")
    if output.code != 0:
        return Gpu(error=output.complaint, hung=output.code is None)
    return parse_gpu(output.out)


def _query(query: str) -> host.Output:
    if host.still_stuck("nvidia-smi"):
        return host.Output(None, "", "an earlier nvidia-smi still has not returned")
    return host.run(["nvidia-smi", query, "--format=csv,noheader,nounits"], timeout=DEADLINE)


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

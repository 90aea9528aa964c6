"""Takes the readings. Memory has a thread of its own, so that a tool that hangs leaves no gap in it."""

import _thread
import collections
import contextlib
import math
import os
import re
import time
from collections.abc import Callable

from sparkctl.node import gpu, host
from sparkctl.node.rank_processes import ranks_by_pid
from sparkctl.node.rankdir import RankDir
from sparkctl.node.recorder import ring
from sparkctl.node.recorder.rails import usable_rails
from sparkctl.node.recorder.sizes import Sizes
from sparkctl.node.system import kernel_log
from sparkctl.wire.facts import GpuProcess
from sparkctl.wire.guard import GIB, Sample
from sparkctl.wire.recording import HOST_INTERVAL, LEAD_UP, Entry, HostReading, KernelLine, MemoryReading

INTERVAL = 1.0
# While memory holds still, no process can have grown by much.
MOVED = GIB // 8
PROCESSES_INTERVAL = 5.0
KERNEL_INTERVAL = 10.0
GPU_INTERVAL = 15.0
GPU_PROCESSES_INTERVAL = 60.0
# After memory has moved by this much, the GPU's processes are listed at once, since only the driver knows their sizes.
JUMPED = GIB
# In a memory wedge each further nvidia-smi makes it worse, and each sudo is an entry in the node's security log.
AFTER_A_HANG = 60.0
KERNEL_INTERVAL_AS_ROOT = 300.0
MAX_KERNEL_LINES = 10
SYNC_INTERVAL = 15.0
# A freeze follows a fall in memory, so such an entry goes to the disk at once.
MAX_EARLY_SYNCS, EARLY_SYNC_INTERVAL = 120, 30.0
# So that a job of a moment starts no tool.
FIRST_TOOL_AFTER = 1.0
# Longer than the guard takes from a decision to its signal.
GIVES_WAY_FOR = 0.25


class GuardFirst:
    """Only one thread runs Python at a time, so the recorder's threads sleep while the guard acts."""

    def __init__(self) -> None:
        self._until = -math.inf

    def claim(self) -> None:
        self._until = time.monotonic() + GIVES_WAY_FOR

    def wait(self) -> None:
        if (left := self._until - time.monotonic()) > 0:
            time.sleep(left)


class Allowance:
    """Allows a burst, and then one for each interval, so that a day's cost is bounded whatever memory does."""

    def __init__(self, burst: int, interval: float) -> None:
        self._burst, self._interval = burst, interval
        self._spent_until = -math.inf

    def take(self, now: float) -> bool:
        spent_until = max(self._spent_until, now - self._burst * self._interval) + self._interval
        if spent_until <= now:
            self._spent_until = spent_until
        return spent_until <= now


class Recorder:
    def __init__(self) -> None:
        self._seen: collections.deque[Sample] = collections.deque(maxlen=100)
        self._waiting: collections.deque[Entry] = collections.deque(maxlen=100)
        self._guard_first = GuardFirst()
        self._tools = Tools(self._waiting.append, self._guard_first.wait)
        self._sizes, self._ordinary = Sizes(self._guard_first.wait), dict[int, int]()
        self._pressure = host.host_path("/proc/pressure/memory")
        self._early_syncs = Allowance(MAX_EARLY_SYNCS, EARLY_SYNC_INTERVAL)
        self._listed_at = self._synced_at = -math.inf
        self._available_when_listed = self._available_when_synced = 0
        self._started = False

    def start(self) -> None:
        if not self._started:
            self._started = True
            for work in (self._record, self._tools.run):
                with contextlib.suppress(RuntimeError):  # with no memory for a thread, the guard comes first
                    _thread.start_new_thread(work, ())  # `Thread.start` would wait until it has run

    def give_way(self) -> None:
        self._guard_first.claim()

    def see(self, sample: Sample) -> None:
        """The guard's own thread calls this, so it takes no lock."""
        self._seen.append(sample)
        self._tools.see(sample.available)

    def _record(self) -> None:
        writer = None
        while True:
            time.sleep(INTERVAL - time.monotonic() % INTERVAL)
            self._guard_first.wait()
            with contextlib.suppress(Exception):  # a full disk or a lack of memory leaves only a gap
                writer = writer or ring.Writer()
                self._write(writer, time.monotonic())

    def _write(self, writer: ring.Writer, now: float) -> None:
        is_urgent = False
        while self._waiting:
            writer.add(entry := self._waiting.popleft())
            is_urgent |= entry.kernel is not None
        if (memory := self._memory(now)) is None:
            return
        writer.add(Entry(0, round(time.time(), 2), memory))
        is_urgent |= memory.available < self._available_when_synced - max(MOVED, memory.available // 8)
        if now - self._synced_at >= SYNC_INTERVAL or (is_urgent and self._early_syncs.take(now)):
            self._synced_at, self._available_when_synced = now, memory.available
            self._guard_first.wait()
            writer.sync()

    def _memory(self, now: float) -> MemoryReading | None:
        if not (seen := [self._seen.popleft() for _ in range(len(self._seen))]):
            return None
        available = min(sample.available for sample in seen)
        has_moved = abs(available - self._available_when_listed) >= max(MOVED, available // 16)
        if has_moved or now - self._listed_at >= PROCESSES_INTERVAL:
            self._listed_at, self._available_when_listed = now, available
            self._ordinary = self._sizes.ordinary()
        tools = self._tools
        processes = self._sizes.notable(now, self._ordinary, tools.on_gpu, tools.owners)
        tools.find_owners({process.pid for process in processes})
        pressure = re.match(r"some avg10=(\d+\.\d+)", host.read(self._pressure) or "")
        share = round(float(pressure[1]) / 100, 4) if pressure else None
        return MemoryReading(available, min(one.free for one in seen), seen[-1].cached, share, processes)


class Tools:
    """The readings that need a program or a device, any of which may hang."""

    def __init__(self, add: Callable[[Entry], None], give_way: Callable[[], None]) -> None:
        self.on_gpu: tuple[GpuProcess, ...] = ()
        self.owners: dict[int, str] = {}
        self._add, self._give_way = add, give_way
        self._early_looks = Allowance(3, GPU_PROCESSES_INTERVAL)
        self._lowest = (-math.inf, 0)
        """The time and the available memory of the last look that a new low led to."""
        self._available = self._available_when_listed = 0
        self._wanted: set[int] = set()
        self._gpu_rests_until = 0.0
        self._rails_seen: dict[str, float] = {}
        self._kernel_lines: set[KernelLine] = set()
        self._began = time.time()

    def see(self, available: int) -> None:
        self._available = available

    def find_owners(self, pids: set[int]) -> None:
        self._wanted = pids

    def run(self) -> None:
        readings = [self._read_host, self._read_gpu, self._list_gpu_processes, self._read_kernel]
        due = dict.fromkeys(readings, 0.0)
        time.sleep(FIRST_TOOL_AFTER)
        while True:
            now = time.monotonic()
            if self._memory_has_jumped(now):
                due[self._list_gpu_processes] = now
            for read in (read for read in readings if due[read] <= now):
                due[read] = now + AFTER_A_HANG
                self._give_way()
                with contextlib.suppress(Exception):
                    due[read] = now + read()
            with contextlib.suppress(Exception):  # such as one rank's bad record
                self._find_owners()
            time.sleep(INTERVAL)

    def _memory_has_jumped(self, now: float) -> bool:
        """Renders take and return memory all day, and get a few looks. A new low always gets one."""
        available, (since, lowest) = self._available, self._lowest
        step = max(JUMPED, available // 8)
        if abs(available - self._available_when_listed) < step:
            return False
        if available < self._available_when_listed and (available <= lowest - step or now - since > LEAD_UP):
            self._lowest = now, available
            return True
        return self._early_looks.take(now)

    def _read_host(self) -> float:
        now, rails, disk = time.monotonic(), usable_rails(), os.statvfs(host.state_dir())
        self._rails_seen |= dict.fromkeys(rails, now)
        lost = {name: round(now - seen, 1) for name, seen in self._rails_seen.items() if name not in rails}
        self._add(
            Entry(0, round(time.time(), 2), host=HostReading(rails, lost, disk.f_bavail * disk.f_frsize))
        )
        return HOST_INTERVAL

    def _read_gpu(self) -> float:
        reading, hung = gpu.read_briefly()
        self._add(Entry(0, round(time.time(), 2), gpu=reading))
        self._gpu_rests_until = time.monotonic() + AFTER_A_HANG * hung
        return AFTER_A_HANG if hung else GPU_INTERVAL

    def _list_gpu_processes(self) -> float:
        has_moved = abs(self._available - self._available_when_listed) >= MOVED
        if has_moved and time.monotonic() >= self._gpu_rests_until:
            self._available_when_listed = self._available
            listed = gpu.read_gpu({}, query_gpu=False).processes
            self._find_owners({process.pid for process in listed or ()})
            self.on_gpu = listed or ()
            self._gpu_rests_until = time.monotonic() + AFTER_A_HANG * (listed is None)
            if listed is None:  # so that it is tried again
                self._available_when_listed = 0
        return GPU_PROCESSES_INTERVAL

    def _find_owners(self, more: frozenset[int] | set[int] = frozenset()) -> None:
        if not (wanted := self._wanted | more) <= self.owners.keys():
            self._give_way()
            by_pid = ranks_by_pid()
            workloads = {rank: RankDir(rank).spec().labels.workload for rank in set(by_pid.values())}
            self.owners = {
                pid: self.owners.get(pid) or workloads.get(by_pid.get(pid, ""), "") for pid in wanted
            }

    def _read_kernel(self) -> float:
        try:
            lines, interval = kernel_log.notable("--dmesg", try_root=False), KERNEL_INTERVAL
        except host.NodeError:
            lines, interval = [], KERNEL_INTERVAL_AS_ROOT
            with contextlib.suppress(host.NodeError):
                lines = kernel_log.notable("--dmesg")
        news = [line for line in lines if line.time >= int(self._began) and line not in self._kernel_lines]
        self._kernel_lines = set(lines) or self._kernel_lines
        for line in kernel_log.thinned(news, MAX_KERNEL_LINES):
            self._add(Entry(0, round(time.time(), 2), kernel=line))
        return interval

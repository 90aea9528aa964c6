"""A vLLM rank is a tree of processes: the server, on rank 0 an engine core, a worker, and Python's resource tracker.

Here the server does all the work and holds the memory. The others only wait, but killing or stopping one has the
effect that it has on the real engine.
"""

import mmap
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from .. import marks
from ..hardware import Hardware
from .group import Group
from .rank import POLL_SECONDS, Rank
from .vllm_log import Process

TRACKER = "python3 -c from multiprocessing.resource_tracker import main"
LONG_WAIT = (
    "No available shared memory broadcast block found in {} seconds. This typically happens when some processes "
    "are hanging or doing some time-consuming work (e.g. compilation, weight/kv cache quantization)."
)


class EngineDead(Exception):
    """The engine core has ended, and the server is about to."""


class VllmRank(Rank):
    worker: Process
    core: Process | None = None

    def __init__(self, hardware: Hardware, number: int) -> None:
        super().__init__(
            hardware, "vllm", number, f"VLLM::Worker_TP{number}" if number else "VLLM::EngineCore"
        )
        self.stream = 1
        self.server = Process("MainProcess" if number else "APIServer", os.getpid())
        self.dead = False
        self.on_child_killed: Callable[[int], None] = lambda signal_number: None
        self._children: list[int] = []
        self._ending = False

    def start_children(self, alone: bool) -> None:
        """Must come before any thread, since it forks."""
        name = "Worker" if alone else f"Worker_TP{self.number}"
        self._segment = f"{marks.shared_memory_prefix(self.hardware.read()['mark'])}{os.urandom(4).hex()}"
        with suppress(OSError):
            # Both open and mapped for life, as Python's SharedMemory has it.
            os.ftruncate(descriptor := os.open(self._segment, os.O_CREAT | os.O_RDWR, 0o600), mmap.PAGESIZE)
            self._mapped = mmap.mmap(descriptor, 0)
        # Only the server holds the other end, so a read returns when the server is gone.
        lifeline, _ = os.pipe()
        pid_in, pid_out = os.pipe()

        def outlive() -> int:
            os.read(lifeline, 1)
            return 0

        def track() -> int:
            outlive()
            return self._remove_segment()

        def be_core() -> int:
            os.write(pid_out, b"%d" % _fork(f"VLLM::{name}", outlive, lifeline))
            return os.WTERMSIG(os.wait()[1])

        tracker = _fork(TRACKER, track, lifeline)
        if self.number:
            child = worker = _fork(f"VLLM::{name}", outlive, lifeline)
        else:
            child = _fork("VLLM::EngineCore", be_core, lifeline, pid_out)
            self.core, worker = Process("EngineCore", child), int(os.read(pid_in, 16))
        self.worker, self._children = Process(name, worker), [child, tracker]
        threading.Thread(target=self._watch, args=(child,), daemon=True).start()

    def wait_if_hung(self) -> None:
        super().wait_if_hung()
        while not self.dead and any(marks.is_stopped(pid) for pid in (self.worker.pid, self._children[0])):
            time.sleep(POLL_SECONDS)
        if self.dead:
            raise EngineDead

    def exit(self, code: int) -> NoReturn:
        if self._children:
            self._ending = True
            self._remove_segment()
            self._end_children()
        super().exit(code)

    def _end_children(self) -> None:
        """The core ends by itself once it has collected the worker."""
        child, tracker = self._children
        marks.send([self.worker.pid, tracker], signal.SIGKILL)
        marks.send([child], signal.SIGCONT)
        for pid in self._children:
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)

    def _remove_segment(self) -> int:
        with suppress(OSError):
            os.unlink(self._segment)
        return 0

    def _watch(self, child: int) -> None:
        with suppress(ChildProcessError):
            status = os.waitpid(child, 0)[1]
            if not self._ending:
                self.on_child_killed(abs(os.waitstatus_to_exitcode(status)))


class Executor(Group):
    """While it waits for a step, the core repeats one line on a timer."""

    def __init__(self, rank: VllmRank) -> None:
        super().__init__(rank)
        self._waits: list[float] = []
        if rank.core:
            interval = int(rank.env.get("VLLM_RINGBUFFER_WARNING_INTERVAL", 60))
            threading.Thread(target=self._complain, args=(rank.core, interval), daemon=True).start()

    def step(self) -> None:
        with self._waiting():
            super().step()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._waits.append(began := time.monotonic())
        try:
            yield
        finally:
            self._waits.remove(began)

    def _complain(self, core: Process, interval: int) -> None:
        while True:
            waited = time.monotonic() - min(self._waits.copy(), default=time.monotonic())
            if waited >= interval:
                self.rank.log(core.says("shm_broadcast.py:880", LONG_WAIT.format(interval)))
            time.sleep(interval - waited if waited < interval else interval)


def _fork(title: str, work: Callable[[], int], *kept: int) -> int:
    if pid := os.fork():
        return pid
    code = 1
    try:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the server decides how the tree ends
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *kept}:
            with suppress(OSError):
                os.close(descriptor)
        _set_title(title)
        code = work()
    finally:
        os._exit(code)


def _set_title(title: str) -> None:
    """As setproctitle does, it overwrites the arguments in the process's own memory."""
    with suppress(OSError):
        with open("/proc/self/comm", "w") as name:
            name.write(title.split()[0])
        start, end = map(int, marks.stat_fields(os.getpid())[45:47])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(start)
            memory.write(title.encode()[: end - start - 1].ljust(end - start, b"\0"))

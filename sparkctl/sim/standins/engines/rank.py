"""The life of one stand-in engine process: its record, its memory, its signals and the faults that hit it."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..hardware import Hardware, fill_cache
from ..state import Holder, Json, available_memory, room_for_gpu
from ..view import CONTAINER_VARIABLE, View

POLL_SECONDS = 0.02


class Failure(Exception):
    """Ends the engine with this message and exit code."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.message = message
        self.code = code


class Rank:
    def __init__(self, hardware: Hardware, engine: str, number: int, process_name: str | None = None) -> None:
        self.hardware = hardware
        self.engine = engine
        self.number = number
        self.view = View.of_this_process()
        self.env = _environment_as_received()
        self.stream = 2
        self.on_sigterm: Callable[[], None] = lambda: self.exit(128 + signal.SIGTERM)
        self._exiting = False
        self._who = {"engine": engine, "rank": number, "pid": os.getpid()}
        self._holder = Holder(
            pid=os.getpid(),
            engine=engine,
            rank=number,
            process_name=process_name or engine,
            container=self.view.container,
            memory=0,
            gpu=False,
            hung=False,
            orphan=False,
        )
        hardware.tick()
        self._key, self._lock = hardware.add_holder(self._holder)
        self._memory_key = self._key
        hardware.note(
            "start",
            **self._who,
            argv=[*(self.view.program or sys.argv[:1]), *sys.argv[1:]],
            env=self.env,
            cwd=self.view.cwd or os.getcwd(),
            container=self.view.container,
        )

    def run(self, engine: Callable[[], object]) -> NoReturn:
        try:
            if self.fault("orphan") is not None:
                self._leave_orphan()
            signal.signal(signal.SIGTERM, lambda *_: self._terminated())
            self._apply_start_faults()
            engine()
        except Failure as failure:
            self.log(failure.message)
            self.exit(failure.code)
        self.exit(0)

    def log(self, line: str) -> None:
        with suppress(OSError):
            os.write(self.stream, line.encode(errors="surrogateescape") + b"\n")

    def exit(self, code: int) -> NoReturn:
        if not self._exiting:
            self._exiting = True
            with suppress(OSError):
                os.write(self._lock, str(code).encode())
                if not self.hardware.editing:
                    os.close(self._lock)
                    self.hardware.tick()
        if code == 128 + signal.SIGTERM:
            # Whoever waits for this process should see the signal, as with an engine that has no handler.
            with suppress(ValueError):
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                os.kill(os.getpid(), signal.SIGTERM)
        os._exit(code)

    def fault(self, name: str) -> Json | None:
        return self.hardware.read()["faults"].get(name)

    def spend_fault(self, name: str) -> Json | None:
        """Uses up one turn of a fault that only hits the next few starts."""
        if self.fault(name) is None:
            return None
        with self.hardware.edit() as state:
            options = state["faults"].get(name)
            if options is not None:
                options["times"] = options.get("times", 1) - 1
                if options["times"] < 1:
                    del state["faults"][name]
        return options

    def wait_if_silent(self) -> None:
        while self.fault("silent") is not None:
            time.sleep(5 * POLL_SECONDS)

    def wait_if_hung(self) -> None:
        while self.hardware.read()["holders"][self._key]["hung"]:
            time.sleep(5 * POLL_SECONDS)

    def open_gpu(self, no_gpu: str = "CUDA driver version is insufficient for CUDA runtime version") -> None:
        if not self.view.gpu:
            raise Failure(no_gpu)
        if self.fault("nvml-mismatch") is not None:
            raise Failure("Error 803: system has unsupported display driver / cuda driver combination")
        os.open(self.hardware.root / "dev/nvidia0", os.O_RDONLY)  # for life, as CUDA does
        with self.hardware.edit() as state:
            state["holders"][self._memory_key]["gpu"] = True

    def available(self) -> int:
        self.hardware.tick()
        return available_memory(self.hardware.read())

    def cache_is_full(self) -> bool:
        self.hardware.tick()
        return self.hardware.read()["cache_full"]

    def take(self, size: float, out_of_memory: str) -> None:
        self.hardware.tick()
        with self.hardware.edit() as state:
            if size > room_for_gpu(state):
                raise Failure(out_of_memory)
            state["holders"][self._memory_key]["memory"] += int(size)

    def take_up_to(self, size: int) -> int:
        with self.hardware.edit() as state:
            size = min(size, room_for_gpu(state))
            state["holders"][self._memory_key]["memory"] += size
        return size

    def give_back(self, size: int | None = None) -> None:
        """By default, everything."""
        with self.hardware.edit() as state:
            holder = state["holders"][self._memory_key]
            holder["memory"] -= holder["memory"] if size is None else size

    def wait_for_load(self, still_loading: Callable[[], None] | None = None) -> None:
        """`still_loading` is called every ten seconds of a slow load."""
        began = reported = time.monotonic()
        while self._load_is_held(time.monotonic() - began):
            time.sleep(POLL_SECONDS)
            if still_loading and time.monotonic() - reported >= 10:
                reported = time.monotonic()
                still_loading()

    def load_weights(
        self,
        size: float,
        files: list[str],
        out_of_memory: str,
        still_loading: Callable[[], None] | None = None,
    ) -> None:
        if self.cache_is_full():
            raise Failure(out_of_memory)
        self.take(size / 2, out_of_memory)
        self.wait_for_load(still_loading)
        if (refill := self.fault("cache-refill")) is not None:
            with self.hardware.edit() as state:
                fill_cache(state, files)
            deadline = time.monotonic() + refill["seconds"]
            while self.cache_is_full():
                if time.monotonic() > deadline:
                    raise Failure(out_of_memory)
                time.sleep(POLL_SECONDS)
        self.take(size / 2, out_of_memory)

    def note(self, kind: str, **details: object) -> None:
        self.hardware.note(kind, **self._who, **details)

    def ready(self) -> None:
        self.note("ready")

    def idle(self) -> NoReturn:
        while True:
            # A signal that lands on another thread does not wake this one, so look now and then.
            time.sleep(0.25)

    def _load_is_held(self, seconds: float) -> bool:
        faults = self.hardware.read()["faults"]
        return "hold-load" in faults or seconds < faults.get("slow-load", {}).get("seconds", 0)

    def _terminated(self) -> None:
        if not self._exiting and self.fault("ignore-sigterm") is None:
            self.on_sigterm()

    def _apply_start_faults(self) -> None:
        if move := self.spend_fault("gid-at-start"):
            from ..faults import break_ports

            with self.hardware.edit() as state:
                break_ports(state, "gid", move)
        if scripted := self.spend_fault("log"):
            self.log(scripted["line"])
            if scripted["exit"] is not None:
                self.exit(scripted["exit"])

    def _leave_orphan(self) -> None:
        child = self._holder.copy()
        child["orphan"] = True
        self._memory_key, lock = self.hardware.add_holder(child)
        pid = os.fork()
        if pid == 0:
            os.setsid()
            os.close(self._lock)
            while True:
                signal.pause()
        os.close(lock)
        with self.hardware.edit() as state:
            state["holders"][self._memory_key]["pid"] = pid


def _environment_as_received() -> dict[str, str]:
    """Not os.environ, to which Python adds a locale."""
    entries = (os.fsdecode(entry) for entry in Path("/proc/self/environ").read_bytes().split(b"\0") if entry)
    env = {name: value for name, _, value in (entry.partition("=") for entry in entries)}
    env.pop(CONTAINER_VARIABLE, None)
    return env

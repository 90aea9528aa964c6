"""A container's folder: its description, its logs, and its supervisor's lock, which gets the exit code."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from .. import locks
from ..state import Json
from .images import DockerError


class Container:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.lock = folder / "lock"
        self.description = folder / "description.json"
        self.launch = folder / "launch.json"
        self.logs = {1: folder / "stdout", 2: folder / "stderr"}

    def is_running(self) -> bool:
        return locks.is_held(self.lock)

    def inspect(self) -> Json:
        running = self.is_running()
        document: Json = json.loads(self.description.read_bytes())
        state = document["State"]
        state |= {"Running": running, "Status": "running" if running else "exited", "ExitCode": 0}
        if not running:
            # With no exit code, the supervisor died too, as at a reboot.
            state |= {"Pid": 0, "ExitCode": int(self.lock.read_text() or 255)}
        return document

    def send(self, number: int) -> None:
        if pid := self.inspect()["State"]["Pid"]:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def wait(self) -> int:
        try:
            # Opened first, so that the code can still be read after `docker rm -f`.
            with self.lock.open() as lock:
                locks.wait_until_released(self.lock)
                return int(lock.read() or 255)
        except FileNotFoundError:
            raise _missing(self.name) from None

    def stop(self, seconds: float | None) -> None:
        if seconds is None:
            seconds = self.inspect()["Config"]["StopTimeout"]
        self.send(signal.SIGTERM)
        deadline = time.monotonic() + seconds
        while self.is_running() and time.monotonic() < deadline:
            time.sleep(0.01)
        self.send(signal.SIGKILL)
        self.wait()


def every_container(spark_folder: Path) -> list[Container]:
    found = sorted((spark_folder / "docker/containers").glob("*/description.json"))
    return [Container(path.parent) for path in found]


def find_container(spark_folder: Path, name: str) -> Container:
    for container in every_container(spark_folder):
        with suppress(FileNotFoundError):  # removed meanwhile
            if container.name == name or (len(name) >= 12 and container.inspect()["Id"].startswith(name)):
                return container
    raise _missing(name)


def _missing(name: str) -> DockerError:
    return DockerError(f"Error response from daemon: No such container: {name}")

"""Removes the files that a rank leaves in /dev/shm when it is killed before it can tidy up.

Their names are random, so whose they are can be seen only while the rank lives. A file is removed if it has a
name that a library gives to scratch memory, appeared after the rank began, was seen in the rank's use, and is
now in nobody's.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterable
from typing import Any

from sparkctl.node import files, host, processes

FOLDER = "/dev/shm"
# Python's multiprocessing, joblib, NCCL, PyTorch, CUDA and Intel's OpenMP. A job's own output never matches.
SCRATCH = re.compile(r"(psm_|sem\.mp-|sem\.loky-|nccl-|torch_\d|cuda\.shm\.|__KMP_REGISTERED_LIB_)[\w.-]+")
POLL_INTERVAL = 0.25
# A look into a container is a `docker exec`, so one look should cover several new files.
CONTAINER_POLL_INTERVAL = 1.0
# A file exists a moment before it is mapped. After this many looks it is somebody else's.
LOOKS_AT_EACH = 3
DOCKER_DEADLINE = 15.0

# A device and an inode. A semaphore is mapped under a temporary name, so its name would not find it.
FileId = tuple[int, int]


class SharedMemory:
    """The shared-memory files of the rank that has this folder."""

    def __init__(self, folder: files.StrPath, container: str | None) -> None:
        self._before, self._noted = f"{folder}/shm-before.json", f"{folder}/shm.jsonl"
        self._container, self._image = container, f"{folder}/image.json"
        self._inspected: dict[str, Any] = {}

    def begin(self) -> None:
        files.write_json(self._before, list(_scratch_files()), sync=False)  # a reboot empties /dev/shm

    def follow(self, pids: Callable[[], Iterable[int]]) -> None:
        """Notes the rank's files as they appear, for ever."""
        looks: dict[str, int] = {}
        while True:
            time.sleep(CONTAINER_POLL_INTERVAL if self._container else POLL_INTERVAL)
            looks = {name: looks.get(name, 0) + 1 for name in _scratch_files()}
            if any(count <= LOOKS_AT_EACH for count in looks.values()):
                self.note(pids)

    def note(self, pids: Callable[[], Iterable[int]]) -> None:
        """A rank that an older sparkctl started has no list of what was there before it, and gets no notes."""
        if (before := files.read_json(self._before)) is None:
            return
        known = {*before, *self._left()}
        if new := {name: file for name, file in _scratch_files().items() if name not in known}:
            with contextlib.suppress(OSError):
                used = _in_use(pids(), self._container)
                lines = [json.dumps([name, *file]) + "\n" for name, file in new.items() if file in used]
                if lines and self._container and not files.read_json(self._image):
                    files.write_json(self._image, self._inspect(self._container).get("Image"), sync=False)
                with open(self._noted, "a") as notes:
                    notes.write("".join(lines))

    def remove(self) -> None:
        """Is called once the rank has ended."""
        if not (left := self._left()):
            return
        used = _in_use(int(name) for name in os.listdir("/proc") if name.isdigit())
        refused = []
        for path in (f"{FOLDER}/{name}" for name, file in left.items() if file not in used):
            try:
                os.unlink(path)
            except PermissionError:
                refused.append(path)
            except OSError:
                pass  # the keeper and the agent may both be at it
        if refused and (image := files.read_json(self._image)):
            host.remove_in(image, ["--ipc", "host"], refused, DOCKER_DEADLINE)

    def pids_in(self, container: str) -> set[int]:
        main = self._inspect(container).get("State", {}).get("Pid")
        return processes.family([main], processes.table()) if main else set()

    def _inspect(self, container: str) -> dict[str, Any]:
        """Asks Docker once. Importing `containers` for this would make every keeper half as large again."""
        if not self._inspected:
            output = host.run(
                ["docker", "inspect", "--type", "container", container], timeout=DOCKER_DEADLINE
            )
            self._inspected = json.loads(output.out)[0] if output.code == 0 else {}
        return self._inspected

    def _left(self) -> dict[str, FileId]:
        noted = set((host.read(self._noted) or "").splitlines())
        return {name: file for name, file in _scratch_files().items() if json.dumps([name, *file]) in noted}


def _scratch_files() -> dict[str, FileId]:
    found = {}
    with contextlib.suppress(OSError):
        for name in filter(SCRATCH.fullmatch, os.listdir(FOLDER)):
            with contextlib.suppress(OSError):
                status = os.lstat(f"{FOLDER}/{name}")
                found[name] = (status.st_dev, status.st_ino)
    return found


def parse_maps(text: str) -> set[FileId]:
    rows = re.findall(rf"^\S+ \S+ \S+ (\w+):(\w+) (\d+) +{FOLDER}/", text, re.MULTILINE)
    return {(os.makedev(int(major, 16), int(minor, 16)), int(inode)) for major, minor, inode in rows}


def _in_use(pids: Iterable[int], container: str | None = None) -> set[FileId]:
    used: set[FileId] = set()
    inside = []
    for pid in pids:
        if (maps := host.read(f"/proc/{pid}/maps")) is not None:
            used |= parse_maps(maps) | _opened(pid)
        elif container:
            # Only a container's own root may read its processes' maps, under the ids that they have there.
            inside += re.findall(r"^NSpid:.*\s(\d+)$", host.read(f"/proc/{pid}/status") or "", re.MULTILINE)
    if container and inside:
        argv = ["docker", "exec", container, "cat", *(f"/proc/{pid}/maps" for pid in inside)]
        used |= parse_maps(host.run(argv, timeout=DOCKER_DEADLINE).out)
    return used


def _opened(pid: int) -> set[FileId]:
    found = set()
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(f"/proc/{pid}/fd")):
            with contextlib.suppress(OSError):
                if os.readlink(entry).startswith(f"{FOLDER}/"):
                    status = os.stat(entry)
                    found.add((status.st_dev, status.st_ino))
    return found

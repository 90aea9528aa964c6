"""An engine's processes and shared memory, as the machine itself shows them."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

from sparkctl.sim.standins import marks


def title(process):
    """What `ps` shows first, which vLLM sets for its children. It is empty for a process that has ended."""
    with suppress(psutil.Error):
        return "".join(process.cmdline()[:1]).strip()
    return ""


def on(spark):
    found = []
    for pid in marks.find(spark.owns):
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(pid))
    return found


def worker_on(spark):
    return next((process for process in on(spark) if title(process).startswith("VLLM::Worker")), None)


def shared_memory_of(processes):
    """The files that Python's `shared_memory` has made for these processes, which keep them open."""
    links = (os.path.realpath(fd) for one in processes for fd in Path(f"/proc/{one.pid}/fd").iterdir())
    return {Path(link) for link in links if re.fullmatch(r"/dev/shm/psm_\w+", link)}


def are_gone(processes):
    return not any(marks.is_alive(process.pid) for process in processes)

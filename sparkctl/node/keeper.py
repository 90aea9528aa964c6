"""One small process beside each rank, which records how it ends whether or not anyone is connected.

A native rank is the keeper's child, and so are its orphans. A container belongs to Docker, and its
keeper only copies the log and the exit code.
"""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from typing import IO, Any

from sparkctl.node import files, logfile, processes
from sparkctl.node.secrets import reveal
from sparkctl.node.shared_memory import SharedMemory

PR_SET_CHILD_SUBREAPER = 36
RANK_VARIABLE = "SPARKCTL_RANK"
TRIM_INTERVAL = 5.0
KILL_CONTAINER = signal.SIGUSR1
# The GPU's memory does not count in the kernel's choice of a victim, so an engine would look small to it.
FIRST_TO_BE_KILLED = b"1000"


def keep(folder: str) -> None:
    files.lock(f"{folder}/keeper.lock")
    if os.path.lexists(f"{folder}/exit.json"):
        return
    spec = files.read_json(f"{folder}/spec.json")
    signal.signal(signal.SIGALRM, lambda *_: logfile.trim(f"{folder}/log"))
    signal.setitimer(signal.ITIMER_REAL, TRIM_INTERVAL, TRIM_INTERVAL)
    shared = SharedMemory(folder, spec["container"])
    if spec["container"]:
        _follow_container(folder, spec["container"], shared)
    else:
        _run_native(folder, spec, shared)
    logfile.trim(f"{folder}/log")


def record_exit(folder: files.StrPath, code: int | None) -> None:
    files.write_small_json(f"{folder}/exit.json", {"code": code, "time": time.time()})


def _record_start(folder: str, pid: int) -> None:
    found = processes.process(pid)
    started = {"keeper": os.getpid(), "pid": pid, "since": found.since if found else 0}
    files.write_small_json(f"{folder}/process.json", started)


def _open_log(folder: str) -> IO[bytes]:
    return open(f"{folder}/log", "ab", buffering=0)


def _run_native(folder: str, spec: dict[str, Any], shared: SharedMemory) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for limit in (resource.RLIMIT_MEMLOCK, resource.RLIMIT_NOFILE):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (resource.getrlimit(limit)[1],) * 2)
    # A unit that is being stopped signals the rank too; stay to record its end.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with _open_log(folder) as log:
        try:
            engine = subprocess.Popen(
                [reveal(folder, word) for word in spec["argv"]],
                env={name: reveal(folder, value) for name, value in spec["env"].items()},
                cwd=spec["cwd"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_raise_oom_score,
            )
        except OSError as error:
            log.write(f"sparkctl: cannot run {spec['argv'][0]}: {error}\n".encode())
            record_exit(folder, 127)
            return
    with contextlib.suppress(OSError):  # a full disk must not orphan the rank
        _record_start(folder, engine.pid)
    _keep_noting(shared, _descendants)
    while (ended := os.wait())[0] != engine.pid:
        pass
    try:
        record_exit(folder, os.waitstatus_to_exitcode(ended[1]))
    finally:
        shared.note(_descendants)
        _reap_orphans()
        shared.remove()


def _raise_oom_score() -> None:
    """Runs in the engine's process before its program does, so that every worker inherits the score."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(FIRST_TO_BE_KILLED)


def _keep_noting(shared: SharedMemory, pids: Callable[[], set[int]]) -> None:
    threading.Thread(target=shared.follow, args=(pids,), daemon=True).start()


def _descendants() -> set[int]:
    return processes.family([os.getpid()], processes.table()) - {os.getpid()}


def _reap_orphans() -> None:
    """An engine's workers outlive it and go on holding the GPU's memory."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # raises if there is none, which spares a look at every process
            processes.send(_descendants(), signal.SIGKILL)
            os.wait()


def _follow_container(folder: str, name: str, shared: SharedMemory) -> None:
    signal.signal(KILL_CONTAINER, lambda *_: subprocess.run(["docker", "kill", name]))
    _record_start(folder, 0)
    _keep_noting(shared, lambda: shared.pids_in(name))
    with _open_log(folder) as log:
        log.truncate(0)  # `docker logs` starts from the first line again
        subprocess.run(["docker", "logs", "-f", name], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    waited = subprocess.run(["docker", "wait", name], stdin=subprocess.DEVNULL, capture_output=True)
    # Without an answer from Docker nothing is known, and the agent asks again.
    if waited.returncode == 0:
        record_exit(folder, int(waited.stdout))
        shared.remove()

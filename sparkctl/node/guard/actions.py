"""Carries decisions out and records them, each in a thread, since sudo, HTTP and Docker can all hang."""

import contextlib
import dataclasses
import functools
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from sparkctl.node import files, host, processes
from sparkctl.node.guard import lifecycle, records, usage
from sparkctl.node.guard.decision import WORTH_DROPPING, Decision, Guarded
from sparkctl.node.keeper import KILL_CONTAINER
from sparkctl.node.memory import drop_caches
from sparkctl.node.rankdir import RankDir, all_ranks
from sparkctl.node.unload import unload
from sparkctl.node.waiting import wait_until
from sparkctl.wire.guard import GuardRecord, Sample

RECORDED_SAMPLES = 20
DOCKER_DEADLINE = 10.0
KEEPER_DEADLINE = 2.0
# Each refused sudo is an entry in the node's security log.
BETWEEN_REFUSED_SUDOS = 600.0
WOULD = {"drop-caches": "drop the page cache", "unload": "interrupt and unload", "stop": "stop"}
DID = {"unload": "asked {} to interrupt its work and unload its models", "stop": "stopped {}"}


def in_background(work: Callable[[], None]) -> None:
    try:
        threading.Thread(target=work).start()
    except RuntimeError:  # no memory even for a thread, and late is better than never
        work()


class Report:
    """Writes the records of one decision, with the samples that led to it."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        to_wall_clock, self._time = time.time() - time.monotonic(), time.time()
        self._samples = tuple(
            dataclasses.replace(sample, time=round(sample.time + to_wall_clock, 3))
            for sample in list(samples)[-RECORDED_SAMPLES:]
        )

    def say(self, action: str, message: str, workload: str | None = None) -> None:
        records.append(GuardRecord(self._time, action, message, workload, self._samples))


class Actions:
    def __init__(self) -> None:
        self._next_sudo = 0.0

    def try_sudo_again(self) -> None:
        self._next_sudo = 0.0

    def begin(self, decision: Decision, report: Report, watch: bool, done: Callable[[bool], None]) -> None:
        """`done` hears whether it worked, before the record is written: the disk may be slow too."""
        if decision.rung not in WOULD:
            in_background(lambda: report.say("warn", decision.reason))
        elif watch and not decision.for_load:
            done(decision.rung != "drop-caches")
            what = f"{WOULD[decision.rung]} {', '.join(rank.workload for rank in decision.ranks)}".strip()
            message = f"{decision.reason}; the memory guard would {what}, but `guard: watch` is set"
            in_background(lambda: report.say("warn", message))
        elif decision.rung == "drop-caches":
            in_background(lambda: self._drop(decision, report, done))
        else:
            _for_each_rank(decision, report, done)

    def _drop(self, decision: Decision, report: Report, done: Callable[[bool], None]) -> None:
        worked = False
        try:
            try_root = time.monotonic() >= self._next_sudo
            drop = drop_caches(_weights(only_loading=decision.for_load), try_root=try_root)
            if try_root and not drop.as_root:
                self._next_sudo = time.monotonic() + BETWEEN_REFUSED_SUDOS
            worked = drop.freed >= WORTH_DROPPING
        finally:
            done(worked)
        if worked:
            report.say("drop-caches", f"{decision.reason}; {drop.describe()}")
        elif try_root and not drop.as_root and not decision.for_load:
            report.say("warn", f"{decision.reason}; {drop.describe()}")


def _weights(only_loading: bool) -> Iterator[str]:
    """Yield the weight files to drop from the cache. They are listed lazily, because a drop as root needs none."""
    for rank in all_ranks():
        with contextlib.suppress(host.NodeError):  # pruned meanwhile
            if not only_loading or rank.loading.exists() or rank.cleared.exists():
                yield from usage.weight_files(rank.spec())


def _for_each_rank(decision: Decision, report: Report, done: Callable[[bool], None]) -> None:
    outcomes: list[bool] = []

    def act(rank: Guarded) -> None:
        folder, problem = RankDir(rank.id), None
        ended_by_itself = not lifecycle.is_running(folder)
        try:
            if not ended_by_itself:
                problem = _stop(folder, decision.reason) if decision.rung == "stop" else _unload(folder)
        except (host.NodeError, OSError) as error:
            problem = str(error)
        outcomes.append(problem is None)
        if len(outcomes) == len(decision.ranks):
            done(any(outcomes))
        if problem:
            failure = f"could not {WOULD[decision.rung]} {rank.workload}: {problem}"
            report.say("warn", f"{decision.reason}; the memory guard {failure}", rank.workload)
        elif not ended_by_itself:
            did = DID[decision.rung].format(rank.workload)
            report.say(decision.rung, f"the memory guard {did}: {decision.reason}", rank.workload)

    for rank in decision.ranks:
        in_background(functools.partial(act, rank))


def _unload(rank: RankDir) -> str | None:
    server = rank.spec().unloader
    return None if server and unload(server, interrupt=True) else "it did not answer"


def _stop(rank: RankDir, reason: str) -> str | None:
    """Stop a rank with SIGKILL, since an engine's orderly end waits for the work that is taking the memory."""
    with contextlib.suppress(OSError):  # a full or slow disk must not save the rank
        files.write_json(rank.evicted, reason, sync=False)
    if name := rank.spec().container:
        return _kill_container(rank, name)
    if pid := rank.engine_pid():
        processes.send([-pid], signal.SIGKILL)
    processes.send(rank.native_pids(processes.table()), signal.SIGKILL)
    return None


def _kill_container(rank: RankDir, name: str) -> str | None:
    output = host.run(["docker", "kill", name], timeout=DOCKER_DEADLINE)
    if output.code == 0:
        return None
    # The guard may be a unit of a user manager that cannot reach Docker. The keeper never is.
    process = files.read_json(rank.path / "process.json")
    if process and rank.is_kept():
        processes.send([process["keeper"]], KILL_CONTAINER)
    if wait_until(lambda: not lifecycle.is_running(rank), KEEPER_DEADLINE):
        return None
    if output.code is not None:  # after a timeout the signal may still arrive
        rank.evicted.unlink(missing_ok=True)
    return output.complaint

"""Starts, finds and stops the node's ranks."""

import collections
import contextlib
import dataclasses
import functools
import shutil
import signal
import time
from pathlib import Path

from sparkctl.node import containers, controller, files, host, keepers, processes, secrets
from sparkctl.node.detach import detach
from sparkctl.node.keeper import record_exit
from sparkctl.node.rank_processes import forget_container, pids_in_container
from sparkctl.node.rankdir import RankDir, all_ranks, times_cleared, uncleared
from sparkctl.node.shared_memory import SharedMemory
from sparkctl.node.waiting import wait_until
from sparkctl.wire.ranks import Controller, Rank, RankSpec
from sparkctl.wire.requests import Stopped

KEEPER_DEADLINE = 15.0
# A process that is giving back 100 GiB takes a while to die, even after SIGKILL.
KILL_DEADLINE = 30.0
KEPT_RECORDS = 30
# However many jobs follow, the latest workloads each keep a few records too.
KEPT_WORKLOADS = 12
KEPT_OF_EACH = 4
REVIVE_INTERVAL = 2.0

_revived: dict[str, float] = {}
_workloads: dict[str, str] = {}


def _start_lock() -> Path:
    return host.state_dir() / "start.lock"


def no_start_under_way() -> contextlib.AbstractContextManager[None]:
    """Hold the start lock. It spans agents, since a killed daemon may have left one in the middle of a start."""
    return files.locked(_start_lock())


def start(spec: RankSpec, secret_values: dict[str, str], lines: str | None = None) -> Rank:
    rank = RankDir(spec.id)
    with no_start_under_way():
        if rank.cleared.exists():
            raise host.NodeError(f"rank {spec.id} was stopped before it started")
        controller.accept_start(spec.labels)
        if rank.exists():
            return rank.describe()
        for other in map(RankDir.describe, uncleared()):
            if other.labels.workload == spec.labels.workload and not other.gone:
                raise host.NodeError(f"rank {other.id} of the same workload is still there")
        _prune()
        rank.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        rank.log.touch()
        rank.loading.touch()
        secrets.deliver(rank.path, secret_values)
        if lines is not None:
            (rank.path / "input").mkdir(exist_ok=True)
            (rank.path / "input/lines").write_text(lines, encoding="utf-8")
        files.write_json(rank.path / "started.json", {"boot_id": host.boot_id(), "time": time.time()})
        SharedMemory(rank.path, spec.container).begin()
        rank.save(spec)
        if not spec.container or _start_container(rank, spec):
            _start_keeper(rank, spec)
    return rank.describe()


def _start_container(rank: RankDir, spec: RankSpec) -> bool:
    output = containers.start(
        [secrets.reveal(rank.path, word) for word in spec.argv],
        {name: secrets.reveal(rank.path, value) for name, value in spec.env.items()},
    )
    if output.code != 0:
        rank.log.write_text(output.err + "\n")
        record_exit(rank.path, output.code)
    return output.code == 0


def _start_keeper(rank: RankDir, spec: RankSpec) -> None:
    # A user manager that is older than the user's place in group `docker` cannot reach Docker.
    unit = None if spec.container else f"sparkctl-{rank.id}"
    # By default systemd would stop the whole rank when the kernel kills one child, such as a compiler.
    start = functools.partial(detach, unit=unit, properties=("OOMPolicy=continue",))
    if spec.container or spec.labels.item is None:
        start("keeper", str(rank.path))
    elif not keepers.hand_over(str(rank.path)):
        start("keepers", str(rank.path), str(_start_lock()))
    if not wait_until(lambda: rank.has("process.json") or rank.has("exit.json"), KEEPER_DEADLINE):
        record_exit(rank.path, None)
        raise host.NodeError(f"the keeper of rank {rank.id} did not start within {KEEPER_DEADLINE:g}s")


def current() -> tuple[Rank, ...]:
    return tuple(look(rank) for rank in uncleared())


def look(rank: RankDir) -> Rank:
    described = rank.describe()
    unkept = described.running and not rank.is_kept()
    # During a start, by this agent or another, a rank has a record before it has a container or a keeper.
    if unkept and not files.is_locked(_start_lock()) and time.monotonic() >= _revived.get(rank.id, 0):
        _revived[rank.id] = time.monotonic() + REVIVE_INTERVAL
        if name := rank.spec().container:
            _revive(rank, name)
            return rank.describe()
    return described


def _revive(rank: RankDir, container: str) -> None:
    """Give a container a new keeper. A logout or a restart of Docker may have ended the old one."""
    with contextlib.suppress(host.NodeError):
        if containers.state(container) is not None:
            detach("keeper", str(rank.path), unit=None)
        elif not rank.has("exit.json"):
            record_exit(rank.path, None)


def stop(rank_id: str, grace: float) -> Stopped:
    rank = RankDir(rank_id)
    with no_start_under_way():
        if not rank.exists():
            # Its start may still be on its way, and to another agent, so the refusal goes on disk.
            with contextlib.suppress(OSError):
                rank.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                rank.cleared.touch()
            return Stopped(gone=True)
    if rank.cleared.exists():
        return Stopped(gone=True)
    name = rank.spec().container
    stopped = _stop_container(rank, name, grace) if name else _stop_native(rank, grace)
    if stopped.gone:
        with contextlib.suppress(OSError):  # a full disk does not make it run again
            secrets.withdraw(rank.path)
            if not rank.has("exit.json") and not rank.rebooted():
                record_exit(rank.path, None)
            rank.cleared.touch()
        _revived.pop(rank.id, None)
        forget_container(name or "")
    return stopped


def _stop_native(rank: RankDir, grace: float) -> Stopped:
    shared = SharedMemory(rank.path, None)

    def has_left() -> bool:
        # An engine that is stopped while it loads still makes files, and may end before its keeper's next look.
        shared.note(lambda: rank.native_pids(processes.table()))
        return rank.engine_pid() is None

    if not has_left() and (pid := rank.engine_pid()):
        # The whole process group, since a shell does not pass the signal on.
        processes.send([-pid], signal.SIGTERM)
        processes.send([-pid], signal.SIGCONT)
    left_by_itself = wait_until(has_left, grace)

    def nothing_left() -> bool:
        if rank.has("exit.json") and not rank.is_kept():  # its keeper has seen to that
            return True
        pids = rank.native_pids(processes.table())
        processes.send(pids, signal.SIGKILL)
        return not pids and not rank.is_kept()

    if gone := wait_until(nothing_left, KILL_DEADLINE):
        shared.remove()
    return Stopped(gone=gone, killed=not left_by_itself)


def _stop_container(rank: RankDir, name: str, grace: float) -> Stopped:
    def ended() -> bool:
        return not look(rank).running

    shared = SharedMemory(rank.path, name)
    shared.note(lambda: pids_in_container(rank, name, processes.table()))
    if not ended() and grace:
        containers.send(name, "TERM")
    if not (left_by_itself := wait_until(ended, grace)):
        shared.note(lambda: pids_in_container(rank, name, processes.table()))
    gone = containers.remove(name)
    wait_until(lambda: not rank.is_kept(), 2.0)
    if gone:
        shared.remove()
    return Stopped(gone=gone, killed=not left_by_itself)


def take_over(cluster: str) -> int:
    with no_start_under_way():
        known = controller.remembered()
        generations = known.generations if known else {}
        if known and known.is_unknown:  # the ranks' own records tell which names are used up
            started = (labels for rank in all_ranks() if (labels := rank.spec().labels).item is None)
            generations = dict(sorted((labels.workload, labels.generation) for labels in started))
        controller.remember(Controller(cluster, generations))
    foreign = [(rank, spec) for rank in uncleared() if (spec := rank.spec()).labels.cluster != cluster]
    for rank, spec in foreign:
        rank.save(dataclasses.replace(spec, labels=dataclasses.replace(spec.labels, cluster=cluster)))
    return len(foreign)


def _prune() -> None:
    cleared = ((-when, name) for name, when in times_cleared().items() if when is not None)
    kept: collections.Counter[str] = collections.Counter()
    for age, (_, name) in enumerate(sorted(cleared)):
        if name not in _workloads:
            spec = files.read_json(RankDir(name).path / "spec.json")
            _workloads[name] = spec["labels"]["workload"] if spec else ""
        workload = _workloads[name]
        recent = workload in kept or len(kept) < KEPT_WORKLOADS
        if age < KEPT_RECORDS or (recent and kept[workload] < KEPT_OF_EACH):
            kept[workload] += 1
        else:
            shutil.rmtree(RankDir(name).path, ignore_errors=True)
            del _workloads[name]

"""The guard's process: sample, decide, act, sleep. The loop itself reads only /proc and the ranks' folders."""

import collections
import contextlib
import ctypes
import os
import time

from sparkctl.node import host, processes
from sparkctl.node.gpu import parse_module_version
from sparkctl.node.guard import lifecycle, usage
from sparkctl.node.guard.actions import Actions, Report, in_background
from sparkctl.node.guard.decision import Decision, Guarded, Step, class_of, decide
from sparkctl.node.guard.escalation import Escalation
from sparkctl.node.guard.trend import MAX_INTERVAL, next_look
from sparkctl.node.memory import parse_meminfo
from sparkctl.node.rankdir import RankDir, uncleared
from sparkctl.node.recorder.loop import Recorder
from sparkctl.wire.guard import GuardSettings, Sample, thresholds
from sparkctl.wire.memory import pools_memory

LOOK_AT_RANKS_INTERVAL = 2.0
# So that a run of short jobs keeps one guard.
STAYS_ON_FOR = 1.0
MCL_CURRENT, MCL_ONFAULT = 1, 4


def stand_guard() -> None:
    # It is needed most when the kernel is paging everything out. A low memlock limit refuses this.
    ctypes.CDLL(None).mlockall(MCL_CURRENT | MCL_ONFAULT)
    guard = Guard()
    lifecycle.relieve()
    while (held := lifecycle.take()) is not None:
        guard.watch_while_needed()
        os.close(held)
        # A rank that started just now saw the lock held and started no other guard.
        if not lifecycle.is_armed() and not lifecycle.running_ranks():
            return


class Guard:
    def __init__(self) -> None:
        self._meminfo = str(host.host_path("/proc/meminfo"))
        self._nudge = lifecycle.nudge_path()
        self._ladder = Escalation()
        self._actions = Actions()
        self._recorder = Recorder()
        self._finished: collections.deque[tuple[Step, bool]] = collections.deque()
        self._settings = GuardSettings()
        self._ranks: list[Guarded] = []
        self._min_free = self._nudged = 0
        self._looked = self._needed = 0.0
        self._troubled = self._pools = False

    def watch_while_needed(self) -> None:
        self._needed, self._looked = time.monotonic(), 0.0
        self._recorder.start()
        while self._looked - self._needed < STAYS_ON_FOR:
            try:
                pause = self._turn()
            except Exception as error:  # whatever went wrong, the ranks are still there
                self._complain(error)
                pause = MAX_INTERVAL
            time.sleep(pause)

    def _turn(self) -> float:
        if was_nudged := self._was_nudged():
            self._needed = time.monotonic()  # an item may have come and gone since the last look
        if was_nudged or time.monotonic() - self._looked >= LOOK_AT_RANKS_INTERVAL:
            self._look_at_ranks()
        self._ladder.see(sample := self._sample(), self._settings)
        self._recorder.see(sample)
        while self._finished:
            self._ladder.finish(*self._finished.popleft())
        decision = self._decide()
        if decision and decision.rung != "warn":
            self._recorder.give_way()
            # Nothing is done on the strength of what the ranks were a while ago.
            self._look_at_ranks()
            decision = self._decide()
        if decision and decision.rung == "stop":
            self._weigh_ranks()
            decision = self._decide()
        if decision:
            step, report = self._ladder.take(decision), Report(self._ladder.samples)
            self._actions.begin(
                decision, report, self._settings.watch, lambda worked: self._finished.append((step, worked))
            )
        return next_look(self._ladder.samples, thresholds(self._settings)[1])

    def _decide(self) -> Decision | None:
        samples, steps = self._ladder.samples, self._ladder.steps
        return decide(samples, self._settings, self._ranks, steps, self._min_free, self._pools)

    def _sample(self) -> Sample:
        with open(self._meminfo, "rb", buffering=0) as file:
            memory = parse_meminfo(file.read(8192).decode())
        if memory is None:
            raise host.NodeError("/proc/meminfo does not say how much memory is available")
        return Sample(time.monotonic(), memory.available, memory.free, memory.cached)

    def _was_nudged(self) -> bool:
        before = self._nudged
        with contextlib.suppress(OSError):
            self._nudged = os.stat(self._nudge).st_mtime_ns
        return self._nudged != before

    def _look_at_ranks(self) -> None:
        known, found = {rank.id for rank in self._ranks}, []
        before, self._settings = self._settings, lifecycle.settings()
        if before.watch != self._settings.watch:
            self._ladder.steps.clear()  # what it only reported has not been tried
        for folder in uncleared():
            with contextlib.suppress(
                host.NodeError, KeyError, TypeError
            ):  # one bad record blinds it to no other
                if (rank := folder.describe()).running:
                    loading, unloads = folder.loading.exists(), folder.spec().unloader is not None
                    found.append(Guarded(rank.id, rank.labels.workload, rank.started, loading, unloads))
        if any(rank.id not in known and class_of(rank, self._settings) != "burst" for rank in found):
            self._actions.try_sudo_again()
        if any(rank.id not in known for rank in found):
            module = host.read(host.host_path("/proc/driver/nvidia/version"))
            self._pools = pools_memory(parse_module_version(module or ""))
        self._min_free = int(host.read(host.host_path("/proc/sys/vm/min_free_kbytes")) or 0) * 1024
        self._ranks, self._looked = found, time.monotonic()
        if found or lifecycle.is_armed():
            self._needed = self._looked

    def _weigh_ranks(self) -> None:
        table = processes.table()
        self._ranks = [
            rank._replace(holds_at_most=usage.at_most(RankDir(rank.id), table)) for rank in self._ranks
        ]

    def _complain(self, error: Exception) -> None:
        if not self._troubled:
            self._troubled, report = True, Report(self._ladder.samples)
            in_background(lambda: report.say("warn", f"the memory guard cannot do its work: {error}"))

"""Answers the requests for the recording, in the agent."""

import itertools
import time
from collections.abc import Callable
from typing import Any

from sparkctl.node import boot, host, processes
from sparkctl.node.rank_processes import ranks_by_pid
from sparkctl.node.rankdir import RankDir
from sparkctl.node.recorder import ring
from sparkctl.node.recorder.rails import usable_rails
from sparkctl.node.system import kernel_log
from sparkctl.node.waiting import wait_until
from sparkctl.wire.recording import (
    AFTERMATH,
    LEAD_UP,
    Examination,
    ExamineRecording,
    ProcessSize,
    ReadRecording,
    Recording,
    pauses,
)

PAGE = 500
POLL_INTERVAL = 0.5
MAX_KERNEL_LINES = 40


def read(request: ReadRecording) -> Recording:
    def has_more() -> bool:
        return bool(ring.following(request.after, 1))

    came = wait_until(has_more, request.wait, quickest=POLL_INTERVAL, slowest=POLL_INTERVAL)
    entries = (ring.following if came else ring.search)(request.after, PAGE)
    return Recording(time.time(), tuple(entries))


def examine(request: ExamineRecording) -> Examination:
    moment, booted = time.time() - request.ago, boot.began()
    until = moment + AFTERMATH
    if request.before_boot and booted:
        # The boot's time has whole seconds.
        last = next((entry.time for entry in ring.newest_first() if entry.time < booted + 1), booted)
        moment, until = last, booted + 1
    recent = itertools.takewhile(lambda one: one.time >= moment - LEAD_UP, ring.newest_first(request.after))
    entries = list(recent)[::-1]
    beside_a_pause = {entry.number for pair in pauses(entries) for entry in pair}
    entries = [entry for entry in entries if entry.time <= until or entry.number in beside_a_pause]
    lines, error = [], None
    try:
        lines = [
            line for line in kernel_log.notable("_TRANSPORT=kernel") if moment - LEAD_UP <= line.time <= until
        ]
    except host.NodeError as problem:
        error = str(problem)
    kernel, rails, stopped = tuple(kernel_log.thinned(lines, MAX_KERNEL_LINES)), usable_rails(), _stopped()
    return Examination(time.time(), host.boot_id(), booted, tuple(entries), kernel, error, rails, stopped)


def _stopped() -> tuple[ProcessSize, ...]:
    found = ((processes.process(pid), rank) for pid, rank in ranks_by_pid().items())
    return tuple(
        ProcessSize(one.pid, one.name, processes.own_memory(one.pid), 0, RankDir(rank).spec().labels.workload)
        for one, rank in found
        if one and one.is_stopped
    )


HANDLERS: dict[type, Callable[[Any], object]] = {ReadRecording: read, ExamineRecording: examine}

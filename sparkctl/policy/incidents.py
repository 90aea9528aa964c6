"""Finds the first cause of an incident, and the node on which it happened. The other ranks only follow.

The guard's record outranks everything. Then comes a node that went down, then the kernel's log, then a lost
rail, and only then what the ranks say of themselves.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from sparkctl.policy import lead_up
from sparkctl.policy.last_words import LastWords, Words, last_words
from sparkctl.policy.xids import HARMLESS_XIDS, serious_xid
from sparkctl.store.history.records import Cause, Evidence, Explanation, Growth, NodeEvidence, RankEvidence
from sparkctl.units import GIB, show_size, show_time
from sparkctl.wire.recording import AFTERMATH, STOOD_STILL_AFTER, KernelLine

KILLED = (-9, 137)
ASKED_TO_END = (0, -15, 143)
# A shutdown ends the ranks first, which looks like a crash until the node is back.
SHUTDOWN_TAKES = 300.0
# A process that holds 100 GiB takes a while to die, and its parent a while to notice.
KERNEL_LINE_LEADS_BY = 120.0
SAME_MOMENT = 2.0
LOW_MEMORY = 6 * GIB
LINES_SHOWN = 4
MAX_LINE_LENGTH = 300
HOLD_BACK = "raise `memory.reserve`, or run less beside the model"


class Suspect(NamedTuple):
    """A rank that has ended, or that has lost a process of its own."""

    rank: RankEvidence
    words: LastWords

    @property
    def was_killed(self) -> bool:
        # SGLang ends itself with SIGKILL after an exception.
        is_silent = self.words.kind in (Words.NONE, Words.CHILD_ENDED)
        return self.words.kind is Words.CHILD_KILLED or (self.rank.exit_code in KILLED and is_silent)

    @property
    def has_lost_a_process(self) -> bool:
        return self.words.kind in (Words.CHILD_KILLED, Words.CHILD_ENDED)

    @property
    def only_followed(self) -> bool:
        return self.words.kind in (Words.LOST_PEER, Words.LOST_RAIL)

    @property
    def place(self) -> str:
        return f"rank {self.rank.rank} on {self.rank.node}"

    @property
    def what_happened(self) -> str:
        if self.has_lost_a_process and self.rank.exit_code not in KILLED:
            how = "was killed" if self.words.kind is Words.CHILD_KILLED else "died"
            return f"a process of {self.place} {how} ({self.words.said})"
        own_error = f": {self.words.said}" if self.words.kind is Words.OWN_ERROR else ""
        return f"{self.place} {self.rank.ending}{own_error}"


class Finding(NamedTuple):
    cause: Cause
    node: str | None
    summary: str
    advice: str
    time: float | None = None
    suspect: Suspect | None = None
    unknown: str | None = None


def explain(evidence: Evidence, workload: str) -> Explanation | None:
    """Return None if nothing shows that the group stopped serving, as when only the way to a node was cut."""
    suspects = _suspects(evidence)
    if (finding := next(_findings(evidence, suspects, workload), None)) is None:
        return None
    when = min(finding.time or math.inf, _began(evidence, suspects))
    node = evidence.of(finding.node) if finding.node else None
    moment = finding.time or min([evidence.noticed, *(one.rank.ended for one in suspects if one.rank.ended)])
    until = moment + AFTERMATH
    entries = [entry for entry in node.entries if entry.time <= until] if node else []
    grew = lead_up.growth(entries, evidence.ready, moment)
    chart = lead_up.memory_chart(
        [entry for entry in entries if entry.time >= evidence.ready] or entries, moment
    )
    summary, advice = finding.summary, finding.advice
    ran_short = bool(chart) and min(available for _, available in chart[-3:]) < LOW_MEMORY
    if finding.cause in (Cause.GUARD, Cause.OOM_KILL) or (finding.cause is Cause.FREEZE and ran_short):
        summary += f"; {describe_growth(grew)}" if grew else ""
        advice = _room_for(grew, workload, finding.node)
    rank = finding.suspect.rank if finding.suspect else next(_ranks_on(evidence, finding.node), None)
    quote = (finding.suspect and finding.suspect.words.quote) or (rank.lines if rank else ())
    others = (one for one in suspects if one is not finding.suspect and one.rank.node != finding.node)
    return Explanation(
        time=when,
        cause=finding.cause,
        node=finding.node,
        summary=summary,
        advice=advice,
        rank=rank.rank if rank else None,
        followed=tuple(f"{one.place} {one.rank.ending}" for one in others if one.rank.ending),
        unknown=tuple(filter(None, [finding.unknown, *_gaps(evidence, finding)])),
        memory=chart,
        grew=grew,
        kernel=tuple(line for line in node.kernel if line.time <= until)[-LINES_SHOWN:] if node else (),
        last_lines=tuple(line[:MAX_LINE_LENGTH] for line in quote[-LINES_SHOWN:]),
    )


def describe_growth(grew: Growth) -> str:
    whose = {None: "", "": ", not sparkctl's"}.get(grew.workload, f", of {grew.workload}")
    return f"{grew.name} (pid {grew.pid}{whose}) had grown by {show_size(grew.bytes)}"


def _suspects(evidence: Evidence) -> list[Suspect]:
    """Order the ranks by suspicion: killed ones, then by when they ended, and last those that only followed."""
    everyone = (Suspect(rank, last_words(evidence.engine, rank.lines)) for rank in evidence.ranks)
    found = [one for one in everyone if one.rank.ending or one.has_lost_a_process]
    return sorted(found, key=lambda one: (not one.was_killed, one.only_followed, one.rank.ended or math.inf))


def _began(evidence: Evidence, suspects: list[Suspect]) -> float:
    return min(filter(None, [evidence.noticed, evidence.hung_since, *(one.rank.ended for one in suspects)]))


def _findings(evidence: Evidence, suspects: list[Suspect], workload: str) -> Iterator[Finding]:
    """Yield every explanation that fits, the best first."""
    for one in (one for one in suspects if one.rank.evicted):
        yield Finding(
            Cause.GUARD, one.rank.node, f"{one.place} {one.rank.ending}", HOLD_BACK, one.rank.ended, one
        )
    own = [one for one in suspects if not one.only_followed and not _lost_with_its_node(evidence, one)]
    nodes = sorted(evidence.nodes, key=lambda node: node.last_heard or math.inf)
    yield from (_node_down(evidence, node) for node in nodes if _went_down_first(node, own))
    if not suspects and not evidence.hung:
        return
    yield from _in_the_kernels_log(evidence, own, _began(evidence, suspects))
    read_more = f"read the rest of its log with `sparkctl logs {workload} --previous`"
    for one in (one for one in own if one.was_killed):
        yield _exit(evidence, one, read_more)
    yield from _lost_rails(evidence)
    for node in evidence.nodes:
        for process in (one for one in node.stopped if one.workload == workload):
            what = evidence.hung or "it hung"
            summary = (
                f"{what}: {process.name} (pid {process.pid}) on {node.node} had been stopped by a signal"
            )
            yield Finding(
                Cause.HANG,
                node.node,
                summary,
                f"find what sends it SIGSTOP on {node.node}, such as a debugger",
            )
    yield from (_exit(evidence, one, read_more) for one in own)
    if evidence.hung:
        advice = f"{read_more}; a lower `timeouts.stall` ends a hang sooner"
        only = evidence.nodes[0].node if len(evidence.nodes) == 1 else None
        unknown = None if only else "which rank stopped first, since each waits for the others"
        yield Finding(
            Cause.HANG, only, evidence.hung + (f", on {only}" if only else ""), advice, unknown=unknown
        )
    for one in suspects:
        summary = f"{one.place} {one.rank.ending}"
        if one.words.kind is Words.LOST_RAIL:
            summary += f", having lost packets on a rail ({one.words.said})"
            advice = "test the rails with `sparkctl preflight --bandwidth`"
            yield Finding(
                Cause.RAIL, one.rank.node, summary, advice, None, one, "at which end the rail failed"
            )
        elif len(evidence.ranks) == 1:
            yield Finding(Cause.EXIT, one.rank.node, f"{summary}: {one.words.said}", read_more, None, one)
        else:
            summary += f", having lost a peer ({one.words.said})"
            yield Finding(
                Cause.UNKNOWN, None, summary, read_more, None, one, "why, since no other rank shows a fault"
            )


def _lost_with_its_node(evidence: Evidence, one: Suspect) -> bool:
    node, ended = evidence.of(one.rank.node), one.rank.ended
    if node.booted is None:
        return False
    was_asked = node.shut_down and one.rank.exit_code in (*ASKED_TO_END, *KILLED)
    return ended is None or ended > node.booted or bool(was_asked and node.booted - ended < SHUTDOWN_TAKES)


def _went_down_first(node: NodeEvidence, own: list[Suspect]) -> bool:
    if not (node.silent or node.booted or node.stood_still):
        return False
    # A node that is only out of our reach may be serving, and cannot have killed another node's rank.
    if node.silent and any(one.was_killed for one in own):
        return False
    last = node.last_heard or node.booted or 0
    return not any(one.rank.ended and one.rank.ended < last - SAME_MOMENT for one in own)


def _node_down(evidence: Evidence, node: NodeEvidence) -> Finding:
    name, last = node.node, node.last_heard
    rank = next(_ranks_on(evidence, name))
    drain = "if it needs its power cut, check the GPU's clock afterwards with `sparkctl preflight`"
    if node.silent:
        unknown = f"whether {name} froze, lost power or only lost its network, until it answers again"
        advice = f"look at {name}, and switch it off and on if it is frozen; {drain}"
        return Finding(Cause.FREEZE, name, f"{name} stopped answering", advice, last, None, unknown)
    if node.booted is None:
        summary = f"{name} froze for {show_time(round(node.stood_still or 0))}, and then went on"
        return Finding(Cause.FREEZE, name, summary, f"read `journalctl -k` on {name} for that time", last)
    lost = f"rank {rank.rank} on {name} was lost in a reboot"
    if node.shut_down:
        advice = (
            f"`last -x` on {name} shows the shutdown; if nobody asked for it, look at its automatic updates"
        )
        return Finding(Cause.REBOOT, name, f"{lost}, after a clean shutdown", advice, last or node.booted)
    advice = f"read the end of `journalctl -k -b -1` on {name}"
    if node.power_cut and last and node.power_cut - last >= STOOD_STILL_AFTER:
        silence = show_time(round(node.power_cut - last))
        summary = f"{name} froze, and sparkctl cut its power after {silence} of silence; {lost}"
        return Finding(Cause.FREEZE, name, summary, advice, last)
    if node.power_cut:
        summary = f"{lost}, when sparkctl cut its power"
        return Finding(Cause.REBOOT, name, summary, "`sparkctl operations` shows who asked", node.power_cut)
    if node.by_watchdog:
        summary = f"{name} froze, and was reset by its watchdog; {lost}"
        return Finding(Cause.FREEZE, name, summary, advice, last or node.booted)
    advice += ", and check its power supply"
    if last and node.booted - last >= STOOD_STILL_AFTER:
        silence = show_time(round(node.booted - last))
        summary = f"{name} froze or lost power, and was silent for {silence}; {lost}"
        unknown = "whether it froze or lost power, since both leave the same trace"
        return Finding(Cause.FREEZE, name, summary, advice, last, None, unknown)
    how = ", with no shutdown before it" if node.shut_down is False else ""
    return Finding(Cause.REBOOT, name, lost + how, advice, last or node.booted, None, "what made it restart")


def _in_the_kernels_log(evidence: Evidence, own: list[Suspect], began: float) -> Iterator[Finding]:
    def lines(node: str, kind: str) -> list[KernelLine]:
        near = (line for line in evidence.of(node).kernel if line.kind == kind)
        return [line for line in near if line.time >= began - KERNEL_LINE_LEADS_BY or serious_xid(line.xid)]

    def oom_kill(one: Suspect) -> Finding:
        summary = f"{one.what_happened}, when the kernel ran out of memory"
        return Finding(Cause.OOM_KILL, one.rank.node, summary, HOLD_BACK, one.rank.ended, one)

    short_of_memory = [one for one in own if lines(one.rank.node, "oom-kill")]
    yield from (oom_kill(one) for one in short_of_memory if one.was_killed)

    def explains(line: KernelLine, node: str) -> bool:
        """Beside a rank that failed by itself, a program's fault on another node was some other program's."""
        is_there = not own or own[0].rank.node == node
        return line.xid not in HARMLESS_XIDS and (
            is_there or bool(serious_xid(line.xid) and not own[0].was_killed)
        )

    names = (node.node for node in evidence.nodes)
    faults = [(line, node) for node in names for line in lines(node, "xid") if explains(line, node)]
    for line, node in sorted(faults, key=lambda fault: (not serious_xid(fault[0].xid), fault[0].time)):
        first = next((one for one in own if one.rank.node == node), None)
        what = serious_xid(line.xid) or "a program faulted on the GPU"
        then = first.what_happened if first else f"the group then {'hung' if evidence.hung else 'failed'}"
        reboot = f"save the evidence with `sparkctl collect`, then run `sudo reboot` on {node}"
        advice = (
            reboot
            if serious_xid(line.xid)
            else "if it comes again, go back to a known-good build with `sparkctl rollback`"
        )
        yield Finding(
            Cause.GPU_FAULT, node, f"{what} on {node} (Xid {line.xid}), and {then}", advice, None, first
        )
    # vLLM may say only that a child has ended, and not how.
    yield from (oom_kill(one) for one in short_of_memory if one.words.kind in (Words.NONE, Words.CHILD_ENDED))


def _lost_rails(evidence: Evidence) -> Iterator[Finding]:
    def has_failed(node: NodeEvidence) -> bool:
        return any(line.kind in ("nic", "pcie") for line in node.kernel)

    nodes = [node for node in evidence.nodes if node.lost_rails or has_failed(node)]
    for node in sorted(nodes, key=lambda node: not has_failed(node)) if len(evidence.nodes) > 1 else ():
        what = (
            f"lost the rail {', '.join(node.lost_rails)}"
            if node.lost_rails
            else "has a network card that failed"
        )
        then = "the group then hung" if evidence.hung else "the ranks lost each other"
        others = [other.node for other in nodes if other is not node and not has_failed(node)]
        unknown = f"at which end it failed, since {', '.join(others)} lost a rail too" if others else None
        advice = f"check the cable and the port of {node.node}, then run `sparkctl preflight --bandwidth`"
        yield Finding(Cause.RAIL, node.node, f"{node.node} {what}, and {then}", advice, unknown=unknown)


def _exit(evidence: Evidence, one: Suspect, read_more: str) -> Finding:
    unknown, advice = None, one.words.advice or read_more
    if one.was_killed:
        is_cleared = evidence.of(one.rank.node).kernel_error is None
        unknown = "who killed it" + ("; it was neither the guard nor the kernel" if is_cleared else "")
        advice = f"find out whether someone, a script or a memory killer such as earlyoom ended it on {one.rank.node}"
    elif one.words.kind is Words.NONE:
        unknown = "why, since its log ends without an error"
    return Finding(Cause.EXIT, one.rank.node, one.what_happened, advice, one.rank.ended, one, unknown)


def _gaps(evidence: Evidence, finding: Finding) -> Iterator[str]:
    for node in evidence.nodes:
        if node.silent and node.node != finding.node:
            yield f"what happened on {node.node}, which did not answer"
        elif node.kernel_error and finding.node in (node.node, None):
            yield f"what the kernel of {node.node} said: {node.kernel_error}; `sparkctl setup` mends that"


def _room_for(grew: Growth | None, workload: str, node: str | None) -> str:
    if grew is None or grew.workload == workload:
        return f"raise `memory.reserve` of {workload}, or run less beside it"
    more = f"raise `memory.reserve` of {workload} by {math.ceil(grew.bytes / GIB)} GiB"
    if grew.workload:
        return f"give {grew.workload} less to do at once, or {more}"
    return f"keep {grew.name} off {node} while {workload} serves, or {more}"


def _ranks_on(evidence: Evidence, node: str | None) -> Iterator[RankEvidence]:
    return (rank for rank in evidence.ranks if rank.node == node)

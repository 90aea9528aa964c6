"""Asks a group's nodes what they know of an incident. It waits only seconds, since the recovery waits for it."""

import asyncio
import contextlib
from dataclasses import replace
from typing import TypeVar

from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.evidence.redaction import Redactor
from sparkctl.evidence.secrets import known_secrets
from sparkctl.policy import lead_up
from sparkctl.policy.incidents import KERNEL_LINE_LEADS_BY
from sparkctl.policy.switch import Seen, rank_at
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.store.history.records import Evidence, NodeEvidence, RankEvidence
from sparkctl.store.power import PowerRecords
from sparkctl.store.records import Launch, LaunchPhase, RankLocation
from sparkctl.tasks import together
from sparkctl.wire.ranks import Rank
from sparkctl.wire.recording import AFTERMATH, LEAD_UP, Entry, Examination, ExamineRecording, KernelLine
from sparkctl.wire.request import Request
from sparkctl.wire.requests import AskLastBoot, ReadLog

T = TypeVar("T")

DEADLINE = 5.0
LOG_LINES = 200
MAX_LINE_LENGTH = 1000


class Investigation:
    def __init__(self, context: Context, launch: Launch, seen: Seen, earlier: Evidence | None) -> None:
        """`seen` has the nodes that answer. `earlier` is what was found for the same incident before."""
        self.context, self.launch, self.seen, self.earlier = context, launch, seen, earlier
        clock = context.store.clock
        self.wall, self.ready = clock.wall, clock.to_wall(launch.ready or launch.started)
        self.noticed = earlier.noticed if earlier else clock.wall()
        self.hung, self.hung_since = (earlier.hung, earlier.hung_since) if earlier else (None, None)
        if (liveness := context.activity.liveness(launch.id)) and liveness.hung and liveness.stuck_since:
            self.hung, self.hung_since = liveness.hung, clock.wall() - (monotonic() - liveness.stuck_since)

    async def gather(self, explained: frozenset[KernelLine]) -> Evidence:
        """`explained` are the kernel's lines that belong to an earlier incident."""
        found = await together(map(self._place, self.launch.places))
        placed = self.context.goals.placed(self.launch)
        nodes = (
            replace(node, kernel=tuple(one for one in node.kernel if one not in explained))
            for _, node in found
        )
        ranks = tuple(rank for rank, _ in found)
        engine = placed.engine.name if placed else ""
        evidence = Evidence(engine, self.ready, self.noticed, ranks, tuple(nodes), self.hung, self.hung_since)
        return await asyncio.to_thread(_masked, evidence, Redactor(known_secrets(self.context)))

    async def _ask(self, node: str, request: Request[T]) -> T | None:
        with contextlib.suppress(TimeoutError, Unreachable, AgentError):
            async with asyncio.timeout(DEADLINE):
                return await self.context.nodes[node].ask(request)
        return None

    async def _place(self, place: RankLocation) -> tuple[RankEvidence, NodeEvidence]:
        name, earlier = place.node, self.earlier
        old_node = earlier.of(name) if earlier else NodeEvidence(name)
        old_rank = (
            next(one for one in earlier.ranks if one.node == name)
            if earlier
            else RankEvidence(place.rank, name)
        )
        if name not in self.seen:
            return old_rank, self._silent(old_node, has_ended=old_rank.ending is not None)
        is_stopped = self.launch.phase is not LaunchPhase.SERVING
        state = self.context.nodes.states.get(name)
        if (
            is_stopped
            and not old_node.silent
            and not (state and old_node.boot_id not in (None, state.boot_id))
        ):
            return old_rank, old_node
        chunk = await self._ask(name, ReadLog(place.id, tail=LOG_LINES))
        rank = chunk.rank if chunk else rank_at(place, self.seen)
        new_rank = self._rank(place, rank, chunk.lines if chunk else old_rank.lines, is_stopped)
        new_rank = old_rank if is_stopped and old_rank.ending else new_rank
        return new_rank, await self._node(old_node, new_rank, rebooted=bool(rank and rank.rebooted))

    def _rank(
        self, place: RankLocation, rank: Rank | None, lines: tuple[str, ...], is_stopped: bool
    ) -> RankEvidence:
        alive = RankEvidence(place.rank, place.node, lines=lines)
        if rank is None:
            return alive if is_stopped else replace(alive, ending="is gone")
        ended = rank.ended and rank.ended + self.context.history.recordings[place.node].offset
        if rank.running or (is_stopped and ended and ended > self.noticed):  # then sparkctl ended it
            return alive
        return replace(
            alive, ending=rank.ending, exit_code=rank.exit_code, ended=ended, evicted=bool(rank.evicted)
        )

    def _silent(self, old: NodeEvidence, *, has_ended: bool) -> NodeEvidence:
        if old.silent or old.booted or has_ended:
            return old
        client, recording = self.context.nodes.get(old.node), self.context.history.recordings[old.node]
        entries = list(recording.entries)
        return NodeEvidence(
            old.node,
            silent=(client and client.problem) or "it does not answer",
            last_heard=recording.heard and max(recording.heard, self.ready),
            boot_id=self.context.store.get(f"boot:{old.node}"),
            kernel=self._kernel_lines(entries, ()),
            entries=lead_up.thinned(entries),
        )

    async def _node(self, old: NodeEvidence, rank: RankEvidence, *, rebooted: bool) -> NodeEvidence:
        name, recording = old.node, self.context.history.recordings[old.node]
        ends = (
            one.ended
            for node in self.seen.values()
            for one in node
            if one.labels.generation == self.launch.id
        )
        moment = old.last_heard or rank.ended or min(filter(None, ends), default=self.wall())
        # The recording in memory is only of use while it still reaches back to the moment.
        has_it = bool(recording.entries) and self.wall() - moment < LEAD_UP / 10
        known, asked = list(recording.entries) if has_it else [], self.wall()
        found = await self._ask(
            name, ExamineRecording(max(0.0, asked - moment), after=known[-1].number if known else 0)
        )
        if found is None:
            return replace(
                self._silent(old, has_ended=False), silent=None, kernel_error="it did not answer in time"
            )
        recording.compare_clocks(asked, found.now, self.wall())
        booted = found.booted and found.booted + recording.offset
        # Durations are compared, since the wall clock may have stepped meanwhile.
        age = self.context.now() - (self.launch.ready or self.launch.started)
        has_booted_since = found.booted and found.now - found.booted < age
        if rebooted or has_booted_since or old.boot_id not in (None, found.boot_id):
            return await self._rebooted(old, found, booted or self.wall())
        entries = self._merged(name, known, found)
        gap = lead_up.standstill(entries, max(self.ready, moment - KERNEL_LINE_LEADS_BY), rank.ended)
        entries = [entry for entry in entries if moment - LEAD_UP <= entry.time <= moment + AFTERMATH]
        since = max(self.ready, (self.hung_since or moment) - KERNEL_LINE_LEADS_BY)
        return NodeEvidence(
            name,
            last_heard=gap and gap[0],
            boot_id=found.boot_id,
            stood_still=gap and gap[1],
            lost_rails=lead_up.lost_rails(entries, since, found.rails if has_it else None),
            stopped=found.stopped,
            kernel=self._kernel_lines(entries, found.kernel, recording.offset),
            kernel_error=found.kernel_error,
            entries=lead_up.thinned(entries),
        )

    async def _rebooted(self, old: NodeEvidence, found: Examination, booted: float) -> NodeEvidence:
        name, offset = old.node, self.context.history.recordings[old.node].offset
        found = await self._ask(name, ExamineRecording(before_boot=True)) or found
        last_boot = await self._ask(name, AskLastBoot())
        cut = PowerRecords(self.context.store).of(name).last_cut
        # What reached the controller may not have reached the node's disk.
        known = old.entries or self.context.history.recordings[name].entries
        entries = [entry for entry in self._merged(name, list(known), found) if entry.time < booted + 1]
        return NodeEvidence(
            name,
            last_heard=max([self.ready, *(entry.time for entry in entries)]) if entries else old.last_heard,
            boot_id=found.boot_id,
            booted=booted,
            shut_down=last_boot.clean if last_boot else None,
            by_watchdog=bool(last_boot and last_boot.by_watchdog),
            power_cut=cut if cut and self.ready < cut <= booted + 1 else None,
            kernel=tuple(
                line for line in self._kernel_lines(entries, found.kernel, offset) if line.time < int(booted)
            ),
            kernel_error=found.kernel_error,
            entries=lead_up.thinned(entries),
        )

    def _merged(self, node: str, known: list[Entry], found: Examination) -> list[Entry]:
        more = map(self.context.history.recordings[node].by_our_clock, found.entries)
        return sorted(
            {entry.number: entry for entry in (*more, *known)}.values(), key=lambda entry: entry.number
        )

    def _kernel_lines(
        self, entries: list[Entry], read: tuple[KernelLine, ...], offset: float = 0
    ) -> tuple[KernelLine, ...]:
        recorded = (entry.kernel for entry in entries if entry.kernel)
        lines = dict.fromkeys([*recorded, *(replace(line, time=line.time + round(offset)) for line in read)])
        # The journal has whole seconds.
        return tuple(
            sorted((line for line in lines if line.time >= int(self.ready)), key=lambda line: line.time)
        )


def _masked(evidence: Evidence, redactor: Redactor) -> Evidence:
    """Mask secrets in the lines, and only then cut them, since half a secret would not be recognised."""

    def of_rank(rank: RankEvidence) -> RankEvidence:
        lines = redactor.text("\n".join(rank.lines)).split("\n") if rank.lines else []
        return replace(rank, lines=tuple(line[:MAX_LINE_LENGTH] for line in lines))

    def of_line(line: KernelLine) -> KernelLine:
        return replace(line, text=redactor.text(line.text))

    def of_node(node: NodeEvidence) -> NodeEvidence:
        entries = tuple(entry for entry in node.entries if not entry.kernel)
        return replace(node, kernel=tuple(map(of_line, node.kernel)), entries=entries)

    ranks, nodes = tuple(map(of_rank, evidence.ranks)), tuple(map(of_node, evidence.nodes))
    return replace(evidence, ranks=ranks, nodes=nodes, hung=evidence.hung and redactor.text(evidence.hung))

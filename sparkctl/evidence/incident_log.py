"""Opens an incident when a group stops serving, finds its first cause, notes what is done, and closes it."""

import asyncio
import collections
import contextlib
import copy
import functools
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.engines.signatures import for_profile
from sparkctl.event_kinds import EventKind
from sparkctl.evidence.investigation import Investigation
from sparkctl.evidence.redaction import Redactor
from sparkctl.evidence.secrets import known_secrets
from sparkctl.policy.health import dead_ranks
from sparkctl.policy.incidents import explain
from sparkctl.policy.switch import Seen
from sparkctl.store.expendable import Unavailable
from sparkctl.store.history import incidents
from sparkctl.store.history.records import Action, Cause, Evidence, Explanation, Incident
from sparkctl.store.history.series import DAY
from sparkctl.store.records import FALLBACK, Event, Launch, LaunchPhase
from sparkctl.store.renaming import renamed_group
from sparkctl.tasks import in_background, wait_for_event

INTERVAL = 2.0
IDLE_INTERVAL = 60.0
ALERT_FOR = 20.0
# What the guard did this long before an incident belongs to it.
GUARD_LEADS_BY = 60.0
# A dropped connection is made again within this.
AWAY_AFTER = 5.0
# A rank's end, the kernel's line and the recorder's next reading may each be a moment behind.
LOOK_AGAIN_AFTER = 1.5
MAY_BECOME_CLEARER = (Cause.GUARD, Cause.OOM_KILL, Cause.UNKNOWN)
# For how long an incident that has ended still waits for a silent node's side of it.
WAITS_FOR = 30 * DAY
MAX_ACTIONS = 40
EVENTS_PER_LOOK = 2000
OF_THE_GROUP = (
    *(EventKind.WAITING, EventKind.RECOVERING, EventKind.RETRY, EventKind.FAILED, EventKind.READY),
    EventKind.ROLLING_BACK,
)
OF_POWER = (EventKind.POWER, EventKind.POWER_CUT, EventKind.POWER_HELD, EventKind.POWER_FAILED)
OF_A_NODE = (EventKind.GUARD, EventKind.REACHABLE, EventKind.REBOOTED, *OF_POWER)
OF_THE_CLUSTER = (EventKind.OPERATION, EventKind.ROLLED_BACK, EventKind.PAUSED, EventKind.RESUMED)


@dataclass
class Case:
    """An incident of which more may yet be learned."""

    incident: Incident
    evidence: Evidence
    basis: object = None
    """What had been seen when it was last looked into."""

    @property
    def silent(self) -> list[str]:
        return [node.node for node in self.evidence.nodes if node.silent]


class IncidentLog:
    def __init__(self, context: Context) -> None:
        self.context, self.store, self.history = context, context.store, context.history
        self._cases: dict[int, Case] = {}
        """By generation."""
        self._locks = collections.defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._away_since: dict[str, float] = {}
        self._loaded, self._is_running = asyncio.Event(), False
        self._looking: asyncio.Future[None] | None = None
        self._renamed_before_loading: list[Mapping[str, str]] = []
        context.config.on_renaming.append(self._rename_nodes)

    async def first_cause(self, launch: Launch, seen: Seen, fault: str) -> str:
        """Say in one line why a serving launch has failed. Whatever goes wrong here, supervision gets an answer."""
        try:
            await wait_for_event(self._loaded, INTERVAL)
            case = await self._look_into(launch, seen)
        except Exception as error:
            self.context.problems.report_error(f"cannot find out why {launch.group} failed", error)
            return fault
        return case.incident.explanation.summary if case else fault

    async def bring_up_to_date(self) -> None:
        """Update the incidents now, for whoever reads them right after a recovery."""
        if self._is_running:  # a dry run's daemon runs no loops
            await wait_for_event(self._loaded, INTERVAL)
            self._note_progress()

    async def run_forever(self) -> None:
        self._is_running = True
        with contextlib.suppress(Unavailable):
            await self._load()
        self._loaded.set()
        for names in self._renamed_before_loading:
            self._rename_nodes(names)
        alert_until = monotonic() + ALERT_FOR
        while True:
            added = self.context.events.added.subscribe()
            try:
                async with in_background(self._catch_up()) as self._looking:
                    await asyncio.wait([self._looking])
                if self._looking.cancelled():
                    continue
                self._looking.result()
            except Exception as error:  # a full disk under the store must not end the daemon
                self.context.problems.report_error("cannot keep the incidents", error)
            # Whatever it looks for comes with an event, or soon after one.
            await wait_for_event(added, INTERVAL if monotonic() < alert_until else IDLE_INTERVAL)
            alert_until = monotonic() + ALERT_FOR if added.is_set() else alert_until

    async def _catch_up(self) -> None:
        nodes, now = self.context.nodes, monotonic()
        self._away_since = {
            name: self._away_since.get(name, now) for name in nodes.keys() - nodes.states.keys()
        }
        away = {
            name
            for name, since in self._away_since.items()
            if now - since >= AWAY_AFTER and nodes[name].problem
        }
        for launch in self.store.serving():
            if launch.id not in self._cases and away & set(launch.nodes):
                await self._ask_and_look_into(launch)
        for case in list(self._cases.values()):
            if self._has_news(case) and (failed := self._launch(case.incident.generation)):
                await self._ask_and_look_into(failed)
        self._note_progress()

    def _note_progress(self) -> None:
        """Bring the actions and the ends up to date. It asks no node."""
        for case in list(self._cases.values()):
            if not case.incident.ended and (self._note_actions(case) | self._end_if_over(case)):
                self._save(case.incident, None)
        now = self.store.clock.wall()
        for generation, case in list(self._cases.items()):
            if (ended := case.incident.ended) and (not case.silent or now - ended > WAITS_FOR):
                del self._cases[generation]
        self.history.incidents = {
            number: one for number, one in self.history.incidents.items() if now - (one.ended or now) < DAY
        }

    async def _load(self) -> None:
        since = self.store.clock.wall() - WAITS_FOR
        for incident in await self.history.run(functools.partial(incidents.within, since=since)):
            self.history.incidents[incident.id] = incident
            read = functools.partial(incidents.evidence_of, number=incident.id)
            if (not incident.ended or incident.is_provisional) and (evidence := await self.history.run(read)):
                self._cases.setdefault(incident.generation, Case(incident, evidence))

    def _rename_nodes(self, names: Mapping[str, str]) -> None:
        """Rename nodes in the incidents that are still being looked into. The others keep the names of their time."""
        if not self._loaded.is_set():
            self._renamed_before_loading.append(names)
            return
        if self._looking:  # it holds the old names, and would write them back
            self._looking.cancel()
        for case in self._cases.values():
            old = case.evidence
            ranks = tuple(replace(one, node=names.get(one.node, one.node)) for one in old.ranks)
            nodes = tuple(replace(one, node=names.get(one.node, one.node)) for one in old.nodes)
            case.evidence = replace(old, ranks=ranks, nodes=nodes)
            case.incident.group = renamed_group(case.incident.group, names)
            self._save(case.incident, case.evidence)

    def _launch(self, generation: int) -> Launch | None:
        return next((launch for launch in self.store.launches() if launch.id == generation), None)

    def _has_news(self, case: Case) -> bool:
        """A node that was silent answers, or one has booted, which may be why its rank ended."""
        states = self.context.nodes.states
        answering = (node for node in case.evidence.nodes if node.node in states)
        return any(node.silent or node.boot_id not in (None, states[node.node].boot_id) for node in answering)

    async def _ask_and_look_into(self, launch: Launch) -> None:
        nodes = self.context.nodes
        answers = await nodes.fetch_states(nodes.reachable(launch.nodes))
        await self._look_into(
            launch, {name: nodes.own_ranks(state.ranks) for name, state in answers.replies.items()}
        )

    async def _look_into(self, launch: Launch, seen: Seen) -> Case | None:
        async with self._locks[launch.group]:
            boots = [state.boot_id for name, state in self.context.nodes.states.items() if name in seen]
            basis = (sorted(seen), boots, dead_ranks(launch, seen), self.context.activity.why_hung(launch.id))
            if (case := self._cases.get(launch.id)) and case.basis == basis:
                return case
            self._note_progress()  # the group's last incident ends before this one begins
            case = self._cases.get(launch.id)
            evidence, explanation = await self._investigate(launch, seen, case)
            if explanation is None or explanation.cause in MAY_BECOME_CLEARER:
                await asyncio.sleep(LOOK_AGAIN_AFTER)
                evidence, explanation = await self._investigate(launch, seen, case)
            if explanation is None:
                self._withdraw(launch.id)
                return None
            case = case or self._open(launch, evidence, explanation)
            case.evidence, case.basis, case.incident.explanation = evidence, basis, explanation
            case.incident.is_provisional = bool(case.silent)
            self._save(case.incident, evidence)
            return case

    async def _investigate(
        self, launch: Launch, seen: Seen, case: Case | None
    ) -> tuple[Evidence, Explanation | None]:
        others = (one for one in self.history.incidents.values() if one.group == launch.group)
        explained = frozenset(
            line for one in others if one.generation < launch.id for line in one.explanation.kernel
        )
        # A stop may have begun while this waited.
        current = next((one for one in self.store.live_launches() if one.id == launch.id), None)
        launch = current or replace(launch, phase=LaunchPhase.OVER)
        evidence = await Investigation(self.context, launch, seen, case.evidence if case else None).gather(
            explained
        )
        found = await asyncio.to_thread(explain, evidence, launch.workload)
        if found and (own := [one for one in self.store.releases.entries() if one.id == launch.release]):
            found = replace(found, advice=for_profile(found.advice, own[0].profile))
        return evidence, found

    def _open(self, launch: Launch, evidence: Evidence, explanation: Explanation) -> Case:
        # The number is in the main database, so that it is not given out again after the history is lost.
        number = max([self.store.get("last-incident") or 0, *self.history.incidents]) + 1
        self.store.put_if_possible("last-incident", number)
        incident = Incident(number, launch.workload, launch.group, launch.id, evidence.ready, explanation)
        incident.last_event = max(0, self.store.last_event - MAX_ACTIONS)
        self.history.incidents[number] = incident
        return self._cases.setdefault(launch.id, Case(incident, evidence))

    def _withdraw(self, generation: int) -> None:
        """Withdraw an incident whose node was only out of reach while its rank kept serving."""
        if case := self._cases.pop(generation, None):
            self.history.incidents.pop(case.incident.id, None)
            self.history.write_soon(functools.partial(incidents.remove, number=case.incident.id))

    def _save(self, incident: Incident, evidence: Evidence | None) -> None:
        self.history.write_soon(
            functools.partial(incidents.save, incident=copy.copy(incident), evidence=evidence)
        )

    def _note_actions(self, case: Case) -> bool:
        incident, nodes = case.incident, [node.node for node in case.evidence.nodes]
        since = max(case.evidence.ready, incident.explanation.time - GUARD_LEADS_BY)
        events, actions = self.store.events(EVENTS_PER_LOOK, incident.last_event), []
        for _, event in events:
            is_ours = event.workload == incident.group and event.kind in OF_THE_GROUP
            is_of_a_node = event.node in nodes and event.kind in OF_A_NODE and event.time >= since
            is_for_all = event.workload is None and event.kind in OF_THE_CLUSTER
            if is_of_a_node or ((is_ours or is_for_all) and event.time >= case.evidence.noticed):
                actions.append(_action(event, incident.explanation.summary))
        if actions:  # a relaunch that failed is quoted from its log
            mask = Redactor(known_secrets(self.context)).text
            actions = [replace(one, message=mask(one.message)) for one in actions]
        incident.last_event = events[-1][0] if events else incident.last_event
        # A wait is said again whenever a figure in it changes.
        runs = itertools.groupby((*incident.actions, *actions), _gist)
        everything = [next(alike) for _, alike in runs]
        half = MAX_ACTIONS // 2
        incident.actions = (*everything[:half], *everything[half:][-half:])
        return bool(actions)

    def _end_if_over(self, case: Case) -> bool:
        incident, clock = case.incident, self.store.clock
        serving = self.store.serving_by_group().get(incident.group)
        stood = [
            (node.last_heard or 0) + node.stood_still for node in case.evidence.nodes if node.stood_still
        ]
        has_failed = case.evidence.hung or case.silent or any(rank.ending for rank in case.evidence.ranks)
        if serving and serving.id != incident.generation:
            incident.ended, incident.served_again = clock.to_wall(serving.ready or serving.started), True
        elif serving and stood and not has_failed:
            incident.ended, incident.served_again = max(stood), True
        elif serving and case.evidence.hung and self._answers_again(serving):
            incident.ended, incident.served_again = clock.wall(), True
        elif not self._is_wanted(incident.group):
            incident.ended = clock.wall()
        return incident.ended is not None

    def _is_wanted(self, group: str) -> bool:
        """A group for which a fallback stands in is still down."""
        wanted = self.context.goals.wanted
        replaced = wanted.layers[FALLBACK].replaces if FALLBACK in wanted.layers else ()
        return group in replaced or any(one.name == group for one in wanted.groups)

    def _answers_again(self, launch: Launch) -> bool:
        """A hang can end by itself while supervision is paused."""
        liveness = self.context.activity.liveness(launch.id)
        return bool(liveness and liveness.last_good and not liveness.stuck_since)


def _gist(action: Action) -> object:
    return re.sub(r"[\d.]+", "", action.message) if action.kind == EventKind.WAITING else action


def _action(event: Event, summary: str) -> Action:
    message = event.message.partition("\n")[0].removeprefix(f"{summary}; ")
    if event.kind == EventKind.READY:
        message = f"it serves again, {message.partition(' at http')[0].partition(';')[0]}"
    return Action(event.time, event.kind, event.node, message)

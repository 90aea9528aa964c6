"""Looks for changes in what the daemon knows already, and posts them."""

import asyncio
import functools
import time
from collections.abc import Iterator, Sequence

from sparkctl.clock import monotonic
from sparkctl.cluster.context import Context
from sparkctl.event_kinds import EventKind
from sparkctl.group_names import workload_of
from sparkctl.monitoring.notify.receivers import Receiver
from sparkctl.plan.release import nodes_of
from sparkctl.policy.notices import Changes, Fine, Notice, Trouble, changes, messages
from sparkctl.store.records import FALLBACK, PROFILE, Event, Launch, OperationKind
from sparkctl.tasks import end

POLL_INTERVAL = 1.0
# Enough to find what led to a recovery or a rollback.
LOOK_BACK = 500
# What a receiver that was added today, or a daemon that was away, need not hear of.
MAX_EVENT_AGE = 600.0
SEE_WHY = "`sparkctl why` shows the cause and the evidence"
OF_POWER: dict[str, str] = {
    EventKind.POWER_CUT: "is about to have its power cut",
    EventKind.POWER_SPARED: "was not cut after all",
    EventKind.POWER_HELD: "needs you",
    EventKind.POWER_FAILED: "needs you",
    EventKind.POWER_BACK: "has its power back",
}

Observation = tuple[str, Trouble | Fine | None]


class Notifier:
    def __init__(self, context: Context) -> None:
        self.context, self.store = context, context.store
        self._receivers: dict[str, Receiver] = {}
        stored = self.store.get("notified") or {}
        self._event: int = stored.get("event", self.store.last_event)
        self._known = Changes([], stored.get("told", {}), {})
        self._stored = stored
        self._settled = False

    async def run(self) -> None:
        try:
            while True:
                urls = self.context.config.current.notify
                await end([self._receivers.pop(url).task for url in self._receivers.keys() - urls])
                for url in set(urls) - self._receivers.keys():
                    self._receivers[url] = Receiver(self.context, url)
                try:
                    self._look()
                except Exception as error:  # a full disk under the store must not end the notices
                    self.context.problems.report_error("cannot note what was sent to `notify`", error)
                await asyncio.sleep(POLL_INTERVAL)
        finally:
            await end(receiver.task for receiver in self._receivers.values())

    def _look(self) -> None:
        events = self.store.events(LOOK_BACK, after=self._event)
        if self._settled and not events:
            return
        serving = self.store.serving()
        seen = dict([*self._nodes(serving), *self._groups(serving), *self._fallback()])
        self._known = changes(seen, self._known, monotonic())
        happened = list(self._happenings(events))
        # The end of a trouble that supervision has mended would say the same again, less the cause.
        said = {notice[:2] for notice in happened}
        for message in messages([*(one for one in self._known.notices if one[:2] not in said), *happened]):
            for receiver in self._receivers.values():
                receiver.post(message)
        self._event = events[-1][0] if events else self._event
        # What is amiss may end without an event.
        nodes = self.context.nodes
        amiss = self.context.activity.any_not_serving or nodes.keys() - nodes.states.keys()
        self._settled = not amiss and not self.context.activity.unfinished
        # Nothing is sent before the next `await`, so a message is stored as waiting, and as told, before it goes.
        if (stored := {"event": self._event, "told": self._known.told}) != self._stored:
            self._stored = stored
            self.store.put("notified", stored)

    def _nodes(self, serving: Sequence[Launch]) -> Iterator[Observation]:
        needed = nodes_of(self.context.goals.wanted_groups())
        for name, client in self.context.nodes.items():
            if name in self.context.nodes.states:
                yield f"node:{name}", Fine(Notice(name, "answers again", "it can be reached again"))
            else:
                lost = Notice(name, "is unreachable", client.problem or "it does not answer")
                yield f"node:{name}", Trouble(lost, may_pass=True) if name in needed else None

            if action := self.store.guard_action(name):
                when = time.strftime("%Y-%m-%d %H:%M", time.localtime(action["time"]))
                acted = Notice(name, "ran short of memory", f"at {when}, {action['message']}")
                yield f"guard:{name}", Trouble(acted, str(action["time"]))

            # Only a GPU in use shows its clock, so a relaunch on a stuck one is no news.
            here = [launch for launch in serving if name in launch.nodes]
            clocks = (line.partition(": ") for launch in here for line in launch.stuck_clocks)
            if stuck := [why for node, _, why in clocks if node == name]:
                yield f"clock:{name}", Trouble(Notice(name, "has a stuck GPU clock", stuck[0]))
            else:
                yield f"clock:{name}", Fine() if here else None

            rails = [one.lost_rails[name] for one in here if name in one.lost_rails]
            yield f"rail:{name}", Trouble(Notice(name, "has lost a rail", rails[0])) if rails else Fine()
            faults = [one.gpu_faults[name] for one in here if name in one.gpu_faults]
            yield f"xid:{name}", Trouble(Notice(name, "has a GPU fault", faults[0])) if faults else Fine()

    def _groups(self, serving: Sequence[Launch]) -> Iterator[Observation]:
        wanted, activity = self.context.goals.wanted, self.context.activity
        if any(
            one.busy_workloads for one in activity.operations
        ):  # what was told of may come back if it fails
            yield from ((key, None) for key in self._known.told if key.startswith("group:"))
        for name in (group.name for group in wanted.groups if not activity.operation_on(group.workload.name)):
            key, sentence = f"group:{name}", self.context.activity.why_not_serving(name)
            if halted := self.store.budget(name).halted:
                advice = (
                    "`sparkctl why` shows the cause, and `sparkctl restart "
                    f"{workload_of(name)}` starts it again"
                )
                yield (
                    key,
                    Trouble(Notice(name, "failed", f"{self._with_cause(name, halted)}\n{advice}"), "failed"),
                )
            elif sentence and not self.context.activity.is_recovering(name):
                yield (
                    key,
                    Trouble(Notice(name, "is down", self._with_cause(name, sentence)), "down", may_pass=True),
                )
            elif not sentence and any(launch.group == name for launch in serving):
                yield key, Fine(Notice(name, "recovered", "serving again"))
            else:
                yield key, None

    def _fallback(self) -> Iterator[Observation]:
        wanted = self.context.goals.wanted
        if PROFILE not in wanted.layers or self.context.activity.is_changing(FALLBACK):
            yield FALLBACK, None
        elif (layer := wanted.layers.get(FALLBACK)) and layer.cause:
            detail = f"{wanted.releases[FALLBACK].profile} serves in its place, because {layer.cause.reason}"
            yield FALLBACK, Trouble(Notice(wanted.releases[PROFILE].profile, "fell back", detail))
        else:
            profile = self.context.goals.profile_up(wanted.layers[PROFILE])
            yield (
                FALLBACK,
                Fine(
                    Notice(profile, "is back", "the fallback profile that served in its place has stopped")
                    if profile
                    else None
                ),
            )

    def _happenings(self, events: Sequence[tuple[int, Event]]) -> Iterator[Notice]:
        for number, event in events:
            if self.store.clock.wall() - event.time > MAX_EVENT_AGE:
                continue
            explained = functools.partial(self._explained, number, event)
            if event.kind == EventKind.RECOVERED and event.workload:
                yield Notice(
                    event.workload,
                    "recovered",
                    self._with_cause(event.workload, explained(EventKind.RECOVERING), is_over=True)
                    + f"\n{SEE_WHY}",
                )
            elif event.kind == EventKind.JOB_DONE:
                yield Notice("a job", "is done", event.message)
            elif event.kind == EventKind.JOB_FAILED:
                yield Notice("a job", "had failures", event.message)
            elif event.kind in OF_POWER and event.node:
                yield Notice(event.node, OF_POWER[event.kind], event.message)
            elif event.kind == EventKind.COMPARED:
                yield Notice("compare", "has finished", event.message)
            elif event.kind == EventKind.COMPARED_IN_PART:
                yield Notice("compare", "has left rows unmeasured", event.message)
            elif event.kind == EventKind.ROLLED_BACK and self._is_of_a_rollback_command(event):
                yield Notice("`rollback`", "is done", event.message)
            elif event.kind == EventKind.ROLLED_BACK:
                yield Notice("the cluster", "rolled back", explained(EventKind.ROLLING_BACK))

    def _is_of_a_rollback_command(self, event: Event) -> bool:
        """Return True for a rollback that was asked for and worked, which is no cause for alarm."""
        return any(
            one.kind is OperationKind.ROLLBACK
            and not (one.automatic or one.failure)
            and one.began <= event.time <= (one.ended or event.time)
            for one in self.store.operations.newest(LOOK_BACK)
        )

    def _with_cause(self, group: str, text: str, *, is_over: bool = False) -> str:
        """Add the incident's first cause. Supervision's last message may be about a later relaunch that failed.

        An incident that has ended explains only the news that it is over, and not a later failure.
        """
        since = self.store.clock.wall() - MAX_EVENT_AGE
        own = (
            one
            for one in self.context.history.incidents.values()
            if one.group == group and one.lasted_into(since) and (is_over or not one.ended)
        )
        latest = max(own, key=lambda one: one.id, default=None)
        cause = latest.explanation.summary if latest else ""
        explained = text if cause in text else f"{text}\nthe first cause: {cause}"
        page = self.context.config.current.web
        return f"{explained}\n{page.incident_url(latest.id)}" if page and latest else explained

    def _explained(self, number: int, event: Event, cause: EventKind) -> str:
        """Add the message of the event of kind `cause` that led to this one, if there was one."""
        for earlier_number, earlier in reversed(self.store.events(LOOK_BACK)):
            if earlier_number < number and event.workload in (None, earlier.workload):
                if earlier.kind == cause:
                    return f"{event.message}\nbefore that, {earlier.workload}: {earlier.message}"
                if earlier.kind in (event.kind, EventKind.FAILED):
                    break
        return event.message

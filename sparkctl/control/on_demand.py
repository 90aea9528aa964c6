"""Adds a profile of `gateway.on_demand` when a request waits for it. Its lease takes it away again."""

from dataclasses import dataclass

from sparkctl.api.requests import Up
from sparkctl.cluster.profiles import declared_profile
from sparkctl.control.context import ControlContext
from sparkctl.control.operations import starting
from sparkctl.control.operations.scheduler import Scheduler
from sparkctl.control.proposal import Proposal
from sparkctl.control.running_operation import RunningOperation
from sparkctl.errors import Refused, SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.policy.switch import displaced_services
from sparkctl.store.records import OperationKind, Options, Origin, Outcome
from sparkctl.store.wanted import added_layer

AFTER_BUSY = 2.0
AFTER_REFUSAL = 30.0
AFTER_FAILURE, MAX_AFTER_FAILURE = 300.0, 3600.0


@dataclass
class _Pause:
    """The time in which a profile is not tried again."""

    until: float
    basis: object
    """What the verdict depends on. The pause ends when that changes."""
    failures: int = 0


class OnDemand:
    def __init__(self, context: ControlContext, operations: Scheduler) -> None:
        self.context, self._operations = context, operations
        self._runs: dict[str, RunningOperation] = {}
        self._pauses: dict[str, _Pause] = {}

    def tick(self) -> None:
        context = self.context
        offered = context.config.current.gateway.on_demand if context.config.current.gateway else {}
        for run in self._operations.running:  # such as one that the last daemon began
            if run.stored.origin is Origin.DEMAND and run.stored.own:
                self._runs.setdefault(run.stored.own[0].partition(":")[2], run)
        for profile in [profile for profile, run in self._runs.items() if run.finished]:
            self._note_end(profile, self._runs.pop(profile))
        for profile, settings in offered.items():
            is_free = (
                self._is_past_its_pause(profile) and profile not in self._runs and not context.store.paused
            )
            if is_free and profile in context.gateway.asked_for and not self._is_up(profile):
                self._start(profile, settings.idle)

    def _is_up(self, profile: str) -> bool:
        layer = self.context.store.layers.get(added_layer(profile))
        return layer is not None and not layer.down

    def _start(self, profile: str, idle: float) -> None:
        async def propose() -> Proposal:
            proposal = await starting.up(self.context, Up(profile=profile, add=True))
            if added_layer(profile) not in proposal.fresh:
                raise Refused(f"cannot add {profile}: {'; '.join(proposal.notes)}")
            self._spare_primary_services(proposal)
            return starting.until_unused(proposal, idle)

        self._runs[profile] = run = self._operations.submit_automatic(
            OperationKind.UP, Origin.DEMAND, Options(), propose
        )
        run.may_wait = False  # a client is waiting

    def _spare_primary_services(self, proposal: Proposal) -> None:
        """`control: true` lets the owner's commands stop such a service, and not a client's request."""
        before, after = self.context.goals.wanted, proposal.wanted(self.context)
        for group in displaced_services(before, after):
            settings, node = group.workload.settings, group.nodes[0]
            if settings.class_ == "primary" and settings.control and node not in before.exclusive_nodes:
                raise Refused(f"cannot {proposal.action}: it would stop the model {group.name} on {node}")

    def _note_end(self, profile: str, run: RunningOperation) -> None:
        context, stored = self.context, run.stored
        earlier = self._pauses.pop(profile, None)
        if stored.outcome is Outcome.SUCCEEDED:
            return
        # The first line of a refusal only says that nothing was changed.
        lines = [line.strip() for line in (stored.error or "its start was interrupted").splitlines()]
        reason, failures = " ".join(lines[:2]), 0
        if run.was_busy and not self._is_behind_a_job(run):
            self._pauses[profile] = _Pause(context.now() + AFTER_BUSY, self._basis(profile, 0))
            return
        if run.was_busy:
            reason = "a job is running on its node"
        elif stored.accepted and stored.outcome is not Outcome.CANCELLED:
            reason, failures = (
                f"{profile} failed to start: {lines[0]}",
                (earlier.failures if earlier else 0) + 1,
            )
        wait = (
            min(MAX_AFTER_FAILURE, AFTER_FAILURE * 2 ** min(failures - 1, 10)) if failures else AFTER_REFUSAL
        )
        self._pauses[profile] = pause = _Pause(context.now() + wait, self._basis(profile, failures), failures)
        context.activity.not_on_demand[profile] = reason, pause.until
        context.events.record_once(
            EventKind.GATEWAY, f"{profile} could not be started for a request: {reason}"
        )
        context.changes.announce()

    def _is_behind_a_job(self, run: RunningOperation) -> bool:
        jobs = (one.stored for one in self.context.activity.changing if one.stored.kind is OperationKind.RUN)
        return any(run.stored.claim.meets(job.claim) for job in jobs)

    def _is_past_its_pause(self, profile: str) -> bool:
        if (pause := self._pauses.get(profile)) is None:
            return True
        if self._is_up(profile) and not self.context.activity.is_changing(added_layer(profile)):
            del self._pauses[profile]  # the owner has started it
        elif pause.basis != self._basis(profile, pause.failures):
            del self._pauses[profile]
        elif self.context.now() < pause.until:
            return False
        if self.context.activity.not_on_demand.pop(profile, None):
            self.context.changes.announce()
        return True

    def _basis(self, profile: str, failures: int) -> object:
        """Another start is worth trying after an edit. Room may also come of a change to what runs."""
        try:
            declared = declared_profile(self.context, profile)
        except SparkctlError:
            return None
        states = {key: layer.state for key, layer in self.context.store.layers.items()}
        return declared if failures else (declared, states, len(self.context.activity.changing))

"""Decides whether an operation may have the nodes and layers that it claims, or which other is in its way."""

from collections.abc import Callable, Iterator

from sparkctl.control.operations import fetching
from sparkctl.control.running_operation import RunningOperation
from sparkctl.errors import Refused
from sparkctl.store.records import (
    PROFILE,
    Claim,
    Operation,
    OperationKind,
    OperationPhase,
)

MAY_TAKE_HOURS = (OperationPhase.RUNNING_JOB, OperationPhase.FETCHING)


class Busy(Refused):
    """Another operation is in the way."""


class Claims:
    def __init__(self, running: Callable[[], list[RunningOperation]], fetches: fetching.Fetches) -> None:
        self._running, self._fetches = running, fetches

    def in_the_way(
        self, run: RunningOperation, claim: Claim, queue: bool
    ) -> Iterator[tuple[RunningOperation, str]]:
        for other in self._running():
            is_waiting = other.stored.phase is OperationPhase.QUEUED
            if other is run or (is_waiting and not (queue and other.operation < run.operation)):
                continue
            if other.stored.phase is OperationPhase.FETCHING:
                # It claims nothing. Only a command that asks to be queued waits for the files that it will need.
                profile = self._fetches.profile_of(other)
                if queue and other.operation < run.operation and profile and profile == _profile_of(run):
                    yield other, f"the files of {profile}"
                continue
            # A measurement ends by itself when its model stops, and must never keep a model from being stopped.
            if other.kind.only_measures and (run.stored.automatic or run.kind is OperationKind.DOWN):
                continue
            theirs = other.stored.claim
            if claim.only_stops and other.stored.phase is OperationPhase.RUNNING_JOB:
                theirs = Claim(layers=theirs.layers)
            if other.stored.phase is not OperationPhase.DONE and (what := claim.meets(theirs)):
                yield other, what

    def take(self, run: RunningOperation, claim: Claim, *, queue: bool = False) -> None:
        run.stored.claim = claim
        for other, what in self.in_the_way(run, claim, queue):
            if other.gives_way and not queue and _may_replace(run.stored, other.stored):
                continue
            run.was_busy = True
            if run.kind.only_measures:
                action = "measure the bandwidth" if run.kind is OperationKind.BANDWIDTH else run.kind
                raise Busy(
                    f"cannot {action} while `{other.kind}` is running on {what}; wait for it with `sparkctl wait`"
                )
            raise Busy(
                f"`{other.kind}` is still running, and needs {what} too; wait for it with `sparkctl wait`, "
                "add --queue, or end it with `sparkctl cancel`"
            )

    def wait_for_earlier(self, run: RunningOperation) -> None:
        """Keep a queued command waiting behind earlier ones, which may yet start the workload that it names."""
        for other in self._running():
            is_pending = other.stored.phase not in (OperationPhase.DONE, *MAY_TAKE_HOURS)
            if 0 < other.operation < run.operation and is_pending and not other.kind.only_measures:
                run.stored.claim = Claim(shared_layers=(PROFILE,))
                raise Busy(f"`{other.kind}` comes first")


def _profile_of(run: RunningOperation) -> str | None:
    return (run.stored.request or {}).get("profile")


def _may_replace(new: Operation, old: Operation) -> bool:
    """Return True if the owner's new command overrules the old one. One that only shares its nodes has to wait."""
    if new.automatic or new.kind.only_measures:
        return False
    layers = {*new.claim.layers, *new.claim.shared_layers}
    overrules = new.kind is OperationKind.DOWN or PROFILE in new.claim.layers or layers.intersection(old.own)
    return bool(overrules) or not old.accepted

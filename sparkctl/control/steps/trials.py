"""Runs the trials that the nodes do not remember, all at once. A warm launch asks nothing here."""

from collections.abc import Collection

from sparkctl.checks.builds import other_processor
from sparkctl.checks.input import CheckInput, Tried
from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import unless_frozen
from sparkctl.plan.trials import trials_of
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.tasks import together
from sparkctl.units import GIB
from sparkctl.wire.facts import Facts
from sparkctl.wire.guard import GuardSettings, thresholds
from sparkctl.wire.system import Outcome
from sparkctl.wire.trials import Trial, Try

CHECK_OF = {"container": "container", "flags": "flags", "core": "flare"}
# A trial takes some tens of MiB, which must never be what sets the guard off against a model that serves.
ROOM_ABOVE_THE_GUARD = GIB // 4
DEADLINE = 45.0


async def try_builds(
    context: Context, inputs: CheckInput, skip: Collection[str], *, afresh: bool
) -> list[Tried]:
    """Try each build on its nodes. With `afresh`, start a container even where the last one went well."""

    async def one(workload: str, node: str, trial: Trial) -> Tried:
        facts = inputs.facts[node]
        outcome = None if afresh and trial.kind == "container" else facts.remembered.get(trial.key)
        if outcome is None and (reason := _why_not_now(inputs, node, trial)):
            outcome = facts.remembered.get(trial.key) or Outcome(error=reason)
        try:
            request = Try(trial, _is_idle(facts))
            outcome = outcome or await unless_frozen(context.nodes[node], request, DEADLINE)
        except (Unreachable, AgentError) as error:
            outcome = Outcome(error=str(error))
        return Tried(workload, node, trial.kind, outcome)

    return await together(
        one(placed.name, node, trial)
        for placed, rank, node, facts in inputs.ranks(inputs.starting)
        if not other_processor(inputs.build(placed, rank), facts)
        for trial in trials_of(placed, rank, facts, pinned=inputs.is_pinned(placed))
        if CHECK_OF[trial.kind] not in skip
    )


def _why_not_now(inputs: CheckInput, node: str, trial: Trial) -> str | None:
    facts, limit = inputs.facts[node], min(thresholds(inputs.guards.get(node, GuardSettings())))
    if trial.image and facts.gpu.error:
        return "nvidia-smi fails on the node itself"
    if facts.memory and facts.memory.available < limit + ROOM_ABOVE_THE_GUARD:
        return "the node has too little memory to spare for a trial"
    return None


def _is_idle(facts: Facts) -> bool:
    serving = [*(rank.running for rank in facts.ranks), *(one.running for one in facts.services.values())]
    return facts.gpu.processes == () and not any(serving)

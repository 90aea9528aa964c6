"""`preflight` and `--dry-run`: step one of a launch, and nothing after it."""

import dataclasses

from sparkctl.api.requests import Change, Up
from sparkctl.checks import report
from sparkctl.checks.input import CheckInput
from sparkctl.cluster.context import Context
from sparkctl.control.operations import plans, starting
from sparkctl.control.proposal import Proposal
from sparkctl.control.steps.admit import admit, check_read_only
from sparkctl.documents import Document
from sparkctl.plan.ranks import RankPlan, masked, plan_group
from sparkctl.plan.release import Group
from sparkctl.policy.memory import after_stopping
from sparkctl.store.records import PROFILE


async def examine(context: Context, profile: str | None, *, stored: bool = False) -> CheckInput:
    await context.config.settle_names()
    context.config.read()
    profile = profile or context.goals.profile_up(context.store.layers.get(PROFILE))
    if profile is None:
        proposal = Proposal("check the hosts", {}, ())
    elif stored:
        proposal = await plans.propose(context, Up(profile=profile, stored=True))
    else:
        proposal = await starting.for_preflight(context, profile)
    return (await check_read_only(context, proposal)).inputs


async def dry_run(context: Context, request: Change) -> Document:
    await context.config.settle_names()
    options, proposal = plans.options_of(request), await plans.propose(context, request)
    plans.require_possible(context, proposal)
    admission = await admit(context, proposal, options)
    switch, inputs = admission.switch, admission.inputs
    serving, starting_names = context.store.serving_by_group(), {group.name for group in switch.start}
    kept_groups = [
        (group, serving[group.name])
        for group in admission.wanted.groups
        if group.name in serving
        and group.name not in starting_names
        and group.workload.name not in admission.proposal.left_out
    ]
    # As the nodes will be, with what now runs stopped, so that the memory settings are the real launch's.
    kept = {place.id for _, launch in kept_groups for place in launch.places}
    freed = inputs.leaving | inputs.unloading
    facts = {
        node: dataclasses.replace(own, memory=after_stopping(own, freed, inputs.memory_due.get(node)))
        for node, own in inputs.facts.items()
    }
    fresh = {node: dataclasses.replace(own, memory=after_stopping(own, kept)) for node, own in facts.items()}
    generation = context.store.generation + 1
    groups = [(group, "keep", launch.id, fresh) for group, launch in kept_groups]
    groups += [(group, "start", generation + later, facts) for later, group in enumerate(switch.start)]
    ranks = [
        _rank(group, action, plan)
        for group, action, number, known in groups
        if set(group.nodes) <= set(known)
        for plan in plan_group(
            group, known, context.store.cluster_id, number, pinned=inputs.is_pinned(group.workload)
        )
    ]
    return {
        "profile": inputs.profile,
        "release": None
        if proposal.fresh or not (layer := proposal.layers.get(proposal.own[0]))
        else layer.release,
        "keep": [group.name for group, _ in kept_groups],
        "stop": [{"name": launch.group, "reason": reason} for launch, reason in switch.stop]
        + [{"name": group.name, "reason": "it has to make room"} for group in inputs.displaced],
        "start": [group.name for group in switch.start],
        "ranks": ranks,
        "notes": [*proposal.notes, *admission.notes],
        **report(admission.findings),
    }


def _rank(group: Group, action: str, plan: RankPlan) -> Document:
    return {
        "workload": group.workload.name,
        "action": action,
        "rank": plan.spec.labels.rank,
        "node": plan.node,
        "argv": list(map(masked, plan.argv)),
        "env": {name: masked(value) for name, value in plan.env.items()},
        "cwd": plan.spec.cwd,
        "docker": list(map(masked, plan.spec.argv)) if plan.spec.container else None,
        "derived": plan.reasons,
    }

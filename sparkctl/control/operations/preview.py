"""`preflight` and `up --dry-run`: step one of a launch, and nothing after it."""

import dataclasses
from collections.abc import Sequence

from sparkctl.checks import report
from sparkctl.checks.input import CheckInput
from sparkctl.cluster.context import Context
from sparkctl.cluster.profiles import read_profile
from sparkctl.control.operations.plans import check_skips
from sparkctl.control.steps.admit import admit, check_read_only
from sparkctl.documents import Document
from sparkctl.plan.ranks import RankPlan, masked, plan_group
from sparkctl.plan.release import Group, Release
from sparkctl.policy.memory import after_stopping
from sparkctl.store.records import Options


async def examine(context: Context, profile: str | None) -> CheckInput:
    context.config.read()
    profile = profile or context.goals.profile_up(context.store.wanted)
    release = read_profile(context, profile, command=None)[0] if profile else Release(profile="")
    return (await check_read_only(context, release, None)).inputs


async def dry_run(
    context: Context, profile: str | None, settings: Sequence[str], options: Options
) -> Document:
    check_skips(options)
    release, notes = read_profile(context, profile, settings)
    admission = await admit(context, release, options)
    switch, inputs = admission.switch, admission.inputs
    # As the nodes will be, with what now runs stopped, so that the memory settings are the real launch's.
    kept = {place.id for _, launch in switch.keep for place in launch.places}
    freed = inputs.leaving | inputs.unloading
    facts = {
        node: dataclasses.replace(own, memory=after_stopping(own, freed, inputs.memory_due.get(node)))
        for node, own in inputs.facts.items()
    }
    fresh = {node: dataclasses.replace(own, memory=after_stopping(own, kept)) for node, own in facts.items()}
    generation = context.store.generation + 1
    groups = [(group, "keep", launch.id, fresh) for group, launch in switch.keep]
    groups += [(group, "start", generation + later, facts) for later, group in enumerate(switch.start)]
    ranks = [
        _rank(group, action, plan)
        for group, action, number, known in groups
        if set(group.nodes) <= set(known)
        for plan in plan_group(group, known, context.store.cluster_id, number, pinned=False)
    ]
    return {
        "profile": release.profile,
        "keep": [group.name for group, _ in switch.keep],
        "stop": [{"name": launch.group, "reason": reason} for launch, reason in switch.stop]
        + [{"name": group.name, "reason": "it is displaced"} for group in inputs.displaced],
        "start": [group.name for group in switch.start],
        "ranks": ranks,
        "notes": notes,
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

"""Decides what gives way when a proposal fails its checks, so that one layer never blocks another."""

import dataclasses
from collections.abc import Collection, Sequence

from sparkctl.checks.input import Finding
from sparkctl.cluster.context import Context
from sparkctl.control.proposal import Proposal
from sparkctl.plan.diff import is_placed_alike
from sparkctl.plan.release import Group, nodes_of
from sparkctl.store.records import BASE, LayerKind, kind_of


def displace_added(
    context: Context, proposal: Proposal, starting: Sequence[Group], failures: Sequence[Finding]
) -> Proposal | None:
    """Push the added profiles off the nodes on which a higher layer is short of memory."""
    wanted, key = proposal.wanted(context), next(iter(proposal.own), BASE)
    if key not in wanted.layers or kind_of(key) in (LayerKind.ADDED, LayerKind.BASE):
        return None
    job = wanted.releases[key].job
    own_nodes = nodes_of([*wanted.groups_of(key), *(job.groups if job else ())])
    short = {finding.node for finding in failures if finding.check == "memory"}.intersection(own_nodes)
    added = (group for other in wanted.keys(LayerKind.ADDED) for group in wanted.groups_of(other))
    if not (names := [group.name for group in added if short.intersection(group.nodes)]):
        return None
    layer = wanted.layers[key]
    return proposal.with_layer(key, dataclasses.replace(layer, displaces=(*layer.displaces, *names)))


def leave_out_others(
    context: Context, proposal: Proposal, starting: Sequence[Group], failures: Sequence[Finding]
) -> Proposal | None:
    """Leave the other layers' workloads on the failing nodes to supervision, which starts them when it can."""
    wanted, stored = proposal.wanted(context), context.goals.wanted.releases.get(BASE)
    before = {placed.name: placed for placed in stored.own} if stored else {}
    own = [group for group in starting if wanted.layer_of[group.workload.name] in proposal.own]
    left_out = {}
    for group in (group for group in starting if group not in own):
        placed = group.workload
        is_edited = placed.in_base and not (
            placed.name in before and is_placed_alike(before[placed.name], placed)
        )
        # If the owner's new `base` and profile do not work together, the owner has to choose.
        if is_edited and set(group.nodes) & set(nodes_of(own)):
            continue
        if failure := next((one for one in failures if one.node in group.nodes), None):
            left_out[placed.name] = f"the {failure.check} check fails on {failure.node}: {failure.message}"
    return _leave_out(context, proposal, left_out) if left_out else None


def keep_unseen_base(context: Context, proposal: Proposal, answering: Collection[str]) -> Proposal:
    """Put off an edit to `base` on a node that does not answer, since its build cannot be pinned."""
    stored, fresh = context.goals.wanted.releases.get(BASE), proposal.fresh.get(BASE)
    before = {placed.name: placed for placed in stored.own} if stored else {}
    left_out = {
        placed.name: f"{node} does not answer; run the command again when it does"
        for placed in (fresh.own if fresh else ())
        if placed.name in before and not placed.service and not is_placed_alike(before[placed.name], placed)
        for node in placed.node_names
        if node not in answering
    }
    return _leave_out(context, proposal, left_out) if left_out else proposal


def _leave_out(context: Context, proposal: Proposal, left_out: dict[str, str]) -> Proposal:
    """Leave these workloads out. One in `base` that serves is kept, and not replaced by one that cannot start."""
    fresh, stored = dict(proposal.fresh), context.goals.wanted.releases.get(BASE)
    if stored and BASE in fresh:
        kept = {placed.name: placed for placed in stored.own if placed.name in left_out}
        workloads = tuple(kept.get(placed.name, placed) for placed in fresh[BASE].workloads)
        fresh[BASE] = fresh[BASE].model_copy(update={"workloads": workloads})
    return dataclasses.replace(proposal, fresh=fresh, left_out={**proposal.left_out, **left_out})

"""What gives way when a proposal fails its checks, so that one layer's trouble never blocks another's."""

import dataclasses
from collections.abc import Sequence

from sparkctl.checks.input import Finding
from sparkctl.cluster.context import Context
from sparkctl.control.proposal import Proposal
from sparkctl.plan.diff import is_placed_alike
from sparkctl.plan.release import Group, PlacedWorkload, nodes_of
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
    if not left_out:
        return None
    fresh = dict(proposal.fresh)
    if BASE in fresh:  # a version that serves is not stopped for one that cannot start

        def as_stored(placed: PlacedWorkload) -> PlacedWorkload:
            return before.get(placed.name, placed) if placed.name in left_out else placed

        fresh[BASE] = fresh[BASE].model_copy(
            update={"workloads": tuple(map(as_stored, fresh[BASE].workloads))}
        )
    return dataclasses.replace(proposal, fresh=fresh, left_out=left_out)

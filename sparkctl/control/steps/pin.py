"""Keeps a release's builds on its nodes, and lets go of those that no release needs any more."""

from sparkctl.cluster.context import Context
from sparkctl.control.steps.admit import Admission
from sparkctl.errors import Refused
from sparkctl.plan.needs import found, is_only_recorded, needs_of
from sparkctl.policy.releases import KEPT_BUILDS, KEPT_RECORDS, worth_keeping
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.tasks import together
from sparkctl.wire.artifacts import private_tag
from sparkctl.wire.requests import Keep, PruneBuilds

COPY_DEADLINE = 300.0


async def keep_builds(context: Context, admission: Admission) -> None:
    async def keep(node: str, request: Keep) -> None:
        try:
            await context.nodes[node].ask(request, COPY_DEADLINE)
        except (Unreachable, AgentError) as error:
            raise Refused(f"cannot keep {request.need.name} on {node} for a rollback: {error}") from error

    wanted = set()
    job = admission.release.job
    groups = [*admission.release.launchable, *(job.groups if job and job.mods else ())]
    for placed, rank, node, facts in admission.inputs.ranks(groups):
        need = needs_of(placed, rank, facts.login).build
        build = found(need, facts)
        if not (need and build.location and build.content) or is_only_recorded(placed, rank):
            continue
        if private_tag(build.content) not in build.tags:
            wanted.add((node, Keep(need, build.location, build.content)))
    await together(keep(*pair) for pair in wanted)


async def prune(context: Context) -> None:
    store = context.store
    goals = [store.wanted, store.lease.back_to if store.lease else None]
    in_use = {one.release for one in (*goals, *store.live_launches()) if one and one.release}
    entries = store.releases.entries()
    store.prune()
    recorded = {launch.release for launch in store.launches() if launch.release}
    store.releases.forget_all_but(worth_keeping(entries, in_use | recorded, KEPT_RECORDS))
    releases = map(store.release, worth_keeping(entries, in_use, KEPT_BUILDS))
    workloads = [placed for release in releases for placed in release.everything]
    pins = [pin for placed in workloads for pin in placed.pins.values()]
    # llama.cpp's workers keep a cache under the model's name.
    builds = {pin.build for pin in pins} | {pin.model for pin in pins}
    builds |= {placed.patch_key(rank) for placed in workloads for rank in range(len(placed.nodes))}
    request = PruneBuilds(store.cluster_id, tuple(filter(None, builds)))
    if len(entries) > KEPT_BUILDS:
        await context.nodes.ask_each(dict.fromkeys(context.nodes.reachable(), request))

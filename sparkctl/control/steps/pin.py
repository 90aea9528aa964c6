"""Pins a release's builds, keeps them on its nodes, and lets go of those that no release needs any more."""

from collections.abc import Collection, Mapping

from sparkctl.cluster.context import Context
from sparkctl.errors import Refused
from sparkctl.plan.hosts import host_of
from sparkctl.plan.needs import found, is_only_recorded, needs_of, pin_of
from sparkctl.plan.release import PlacedWorkload, Release, nodes_of
from sparkctl.policy.releases import KEPT_BUILDS, KEPT_RECORDS, worth_keeping
from sparkctl.remote.errors import AgentError, Unreachable
from sparkctl.tasks import together
from sparkctl.wire.artifacts import private_tag
from sparkctl.wire.facts import Facts
from sparkctl.wire.requests import Keep, PruneBuilds

COPY_DEADLINE = 300.0


def pinned(release: Release, facts: Mapping[str, Facts], as_stored: Collection[str] = ()) -> Release:
    """Note what each rank is built from. On a node that did not answer, that is taken to be as it was."""

    def pins(placed: PlacedWorkload) -> dict[str, object]:
        present = [(rank, node, facts[node]) for rank, node in enumerate(placed.node_names) if node in facts]
        found = {node: pin_of(needs_of(placed, rank, own.login), own) for rank, node, own in present}
        return {} if placed.name in as_stored else {"pins": placed.pins | found}

    known = release.hosts | {node: host_of(own) for node, own in facts.items()}
    used = nodes_of([*release.groups(), *(release.job.groups if release.job else ())])
    return release.changed(pins).model_copy(
        update={"hosts": {node: known[node] for node in used if node in known}}
    )


async def keep_builds(
    context: Context, release: Release, facts: Mapping[str, Facts], as_stored: Collection[str] = ()
) -> None:
    async def keep(node: str, request: Keep) -> None:
        try:
            await context.nodes[node].ask(request, COPY_DEADLINE)
        except (Unreachable, AgentError) as error:
            raise Refused(f"cannot keep {request.need.name} on {node} for a rollback: {error}") from error

    wanted = set()
    groups = [*release.groups(as_stored), *(release.job.groups if release.job and release.job.mods else ())]
    ranks = ((one.workload, rank, node) for one in groups for rank, node in one.places if node in facts)
    for placed, rank, node in ranks:
        need = needs_of(placed, rank, facts[node].login).build
        build = found(need, facts[node])
        if not (need and build.location and build.content) or is_only_recorded(placed, rank):
            continue
        if private_tag(build.content) not in build.tags:
            wanted.add((node, Keep(need, build.location, build.content)))
    await together(keep(*pair) for pair in wanted)


async def prune(context: Context) -> None:
    store = context.store
    in_use = context.goals.releases_in_use()
    entries = store.releases.entries()
    store.prune()
    recorded = {launch.release for launch in store.launches() if launch.release}
    store.releases.forget_all_but(worth_keeping(entries, in_use | recorded, KEPT_RECORDS))
    kept = worth_keeping(entries, in_use, KEPT_BUILDS)
    releases = [one for number in kept for one in (store.release(number), *store.releases.fallbacks(number))]
    workloads = [placed for release in releases for placed in release.everything]
    pins = [pin for placed in workloads for pin in placed.pins.values()]
    # llama.cpp's workers keep a cache under the model's name.
    builds = {pin.build for pin in pins} | {pin.model for pin in pins}
    builds |= {placed.patch_key(rank) for placed in workloads for rank in range(len(placed.nodes))}
    request = PruneBuilds(store.cluster_id, tuple(filter(None, builds)))
    if len(entries) > KEPT_BUILDS:
        await context.nodes.ask_each(dict.fromkeys(context.nodes.reachable(), request))

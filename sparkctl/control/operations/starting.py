"""Builds the proposal of `up`, and the layer of a job. Only these read profiles from their files."""

import dataclasses

from sparkctl.api.requests import Up
from sparkctl.cluster.context import Context
from sparkctl.cluster.profiles import last_profile, read_base, read_profile, require_not_a_workload
from sparkctl.control.operations.returning import to_stored, with_its_lease
from sparkctl.control.proposal import UNSTORED, Proposal
from sparkctl.errors import ConfigError, Refused
from sparkctl.plan.diff import is_placed_alike
from sparkctl.plan.release import Group, PlacedWorkload, Release
from sparkctl.policy.releases import last_used
from sparkctl.store.records import BASE, FALLBACK, PROFILE, DesiredState, Layer, LayerKind, Lease
from sparkctl.store.wanted import Wanted, added_layer


async def up(context: Context, request: Up) -> Proposal:
    leased = request.seconds is not None or request.until_idle is not None
    if min(request.seconds or 0, request.until_idle or 0) < 0:
        raise ConfigError("--for and --until-idle take a time that is not negative")
    if request.stored and (request.set or request.add or leased):
        raise ConfigError(
            "--stored launches a release as it is, so it takes no --set, --add, --for or --until-idle"
        )
    if request.stored and request.sync:
        raise ConfigError(
            "--sync fetches what a profile's file names, so it cannot be combined with --stored"
        )
    if request.add and (request.profile is None or request.take_over):
        raise ConfigError(
            "--add needs a profile, as in `sparkctl up comfy --add`, and cannot be combined with --take-over"
        )
    if request.stored and (number := stored_release(context, request.profile)):
        profile = context.store.release(number).profile
        proposal = to_stored(context, DesiredState(number, skip=request.skip), f"start {profile}")
        if (current := context.store.layers.get(PROFILE)) and current.release == number:
            proposal = with_its_lease(context, proposal)
        return _with_base_up(
            context, dataclasses.replace(proposal, headline=f"up {profile} (release {number})")
        )
    if request.profile:
        require_not_a_workload(context, request.profile)
    release, notes = await read_profile(
        context, request.profile, request.set, trial=leased, with_base=not request.add
    )
    if request.stored:
        notes.append(f"{release.profile} has no stored release, so its file is launched")
    if request.add:
        proposal = await _with_base_services(context, _add(context, release, notes, request.skip))
    else:
        proposal = await _with_base(context, switch_to(context, release, notes, request.skip))
    return (
        _with_lease(context, proposal, request) if leased and proposal.own[0] in proposal.fresh else proposal
    )


def stored_release(context: Context, profile: str | None) -> int | None:
    """Find the release of a profile that is wanted now, or else the last one that ran and was not marked bad."""
    context.config.read_or_last_valid()
    if (layer := context.store.layers.get(PROFILE)) and profile in (None, last_profile(context)):
        return layer.release
    entries = [one for one in context.store.releases.entries() if one.profile == profile]
    return last_used(one for one in entries if not context.store.release(one.id).job)


async def for_preflight(context: Context, profile: str) -> Proposal:
    """Propose a profile's `up`, or its `run` if it has a job."""
    release, notes = await read_profile(context, profile, command=None)
    if release.job:
        return await job_layer(context, release, notes, 0, ())
    if added_layer(profile) in context.store.layers:
        return _add(context, release, notes, ())
    return await _with_base(context, switch_to(context, release, notes, ()))


async def job_layer(
    context: Context, release: Release, notes: list[str], operation: int, skip: tuple[str, ...]
) -> Proposal:
    key = f"{LayerKind.JOB}:{operation}"
    return await _with_base_services(
        context, _fresh(context, key, release, notes, Layer(UNSTORED, skip=skip))
    )


def _fresh(context: Context, key: str, release: Release, notes: list[str], layer: Layer) -> Proposal:
    names = frozenset(placed.name for placed in release.own)
    fresh = {key: _with_known_pins(context, release)}
    return Proposal(f"start {release.profile}", {key: layer}, (key,), fresh=fresh, named=names, notes=notes)


def _with_known_pins(context: Context, release: Release, *, of_base: bool = False) -> Release:
    """Take what is declared as before to be built as before, until its nodes say otherwise."""
    wanted = context.goals.wanted
    releases = [wanted.releases[BASE]] if of_base and BASE in wanted.releases else wanted.releases.values()
    known = [placed for stored in releases for placed in stored.own]

    def as_before(placed: PlacedWorkload) -> dict[str, object]:
        same = next((one for one in known if one.name == placed.name and is_placed_alike(one, placed)), None)
        return {"pins": same.pins, "secrets_digest": same.secrets_digest} if same else {}

    hosts = {node: host for stored in reversed(list(releases)) for node, host in stored.hosts.items()}
    return release.changed(as_before).model_copy(update={"hosts": hosts})


def switch_to(context: Context, release: Release, notes: list[str], skip: tuple[str, ...]) -> Proposal:
    proposal = _fresh(context, PROFILE, release, notes, Layer(UNSTORED, skip=skip))
    return proposal.with_layer(FALLBACK, None) if FALLBACK in context.store.layers else proposal


def _add(context: Context, release: Release, notes: list[str], skip: tuple[str, ...]) -> Proposal:
    wanted, key = context.goals.wanted, added_layer(release.profile)
    if not release.own:
        raise ConfigError(f"{release.profile} has no workloads to add")
    elsewhere = {
        name: wanted.releases[other].profile
        for other in wanted.keys(LayerKind.PROFILE, LayerKind.ADDED, LayerKind.BASE)
        for name in wanted.names_of(other)
        if other != key and name not in wanted.layers[other].down
    }
    serving = {launch.workload for launch in context.store.serving()}
    stored = wanted.releases[key].own if key in wanted.layers else ()
    kept = {one.name: one for one in stored if one.settings.class_ == "primary" and one.name in serving}
    kept = {name: placed for name, placed in kept.items() if name not in elsewhere}
    notes += [
        f"{placed.name} already runs as part of {elsewhere.get(placed.name, 'the stored release')}, and is not changed"
        for placed in release.own
        if placed.name in elsewhere
        or (placed.name in kept and not is_placed_alike(kept[placed.name], placed))
    ]
    own = {placed.name: placed for placed in release.own if placed.name not in elsewhere} | kept
    if not own:
        return Proposal(
            f"add {release.profile}",
            {},
            (key,),
            notes=[*notes, "all of its workloads run already, so nothing is added"],
        )
    release = release.model_copy(update={"role": LayerKind.ADDED.value, "workloads": tuple(own.values())})
    proposal = _fresh(context, key, release, notes, Layer(UNSTORED, skip=skip))
    proposal = dataclasses.replace(
        proposal,
        action=f"add {release.profile}",
        pinned=frozenset(kept),
        named=proposal.named.difference(kept),
    )
    # Whether there is room for it now is for the checks to say.
    groups = {group.name for group in release.groups()}
    for other, layer in wanted.layers.items():
        if groups.intersection(layer.displaces):
            still = tuple(name for name in layer.displaces if name not in groups)
            proposal = proposal.with_layer(other, dataclasses.replace(layer, displaces=still))
    return proposal


async def _with_base(context: Context, proposal: Proposal) -> Proposal:
    """Apply the file of `base` too."""
    base, layer = await read_base(context), context.store.layers.get(BASE)
    if base is None:
        return proposal.with_layer(BASE, None) if layer else proposal
    base = _with_known_pins(context, base, of_base=True)
    # One whose node was away at its first `up` has no pins, and gaining them is no reason to relaunch it.
    running = {(launch.workload, launch.identity) for launch in context.store.live_launches()}
    unpinned = (placed for placed in base.own if placed.pins.keys() < set(placed.node_names))
    as_stored = {placed.name for placed in unpinned if (placed.name, placed.identity) in running}
    as_stored -= {placed.name for placed in proposal.fresh[PROFILE].own}
    proposal = dataclasses.replace(
        proposal, fresh={**proposal.fresh, BASE: base}, pinned=frozenset(as_stored)
    )
    return _with_base_up(context, proposal.with_layer(BASE, layer or Layer(UNSTORED)))


def _with_base_up(context: Context, proposal: Proposal) -> Proposal:
    """Start what was given up on in `base`. What the owner stopped by name stays down through a switch."""
    if (layer := proposal.layers.get(BASE, context.store.layers.get(BASE))) is None:
        return proposal
    after = proposal.wanted(context)
    is_repeated = PROFILE in proposal.fresh and after.releases[PROFILE].profile == last_profile(context)
    still_down = () if is_repeated else tuple(name for name in layer.down if name not in layer.down_until_up)
    layer = dataclasses.replace(layer, down=still_down, down_until_up=())
    proposal = proposal.with_layer(BASE, dataclasses.replace(layer, skip=after.layers[PROFILE].skip))
    groups = proposal.wanted(context).groups_of(BASE)
    halted = {group.workload.name for group in groups if context.store.budget(group.name).halted}
    return dataclasses.replace(proposal, named=proposal.named | halted)


async def _with_base_services(context: Context, proposal: Proposal) -> Proposal:
    """Take new and changed services from the file of `base`, and leave the rest of it as it is."""
    try:
        base, layer = await read_base(context), context.store.layers.get(BASE)
    except ConfigError as error:
        note = f"`base` is left as it is, since its file cannot be used: {error}"
        return dataclasses.replace(proposal, notes=[*proposal.notes, note])
    if base is None:
        return proposal
    if layer:
        stored = context.store.release(layer.release)
        launched = {placed.name for placed in stored.own if not placed.service}
        workloads = {placed.name: placed for placed in stored.own}
        workloads |= {
            placed.name: placed for placed in base.own if placed.service and placed.name not in launched
        }
        if tuple(workloads.values()) == stored.own:
            return proposal
        base = stored.model_copy(update={"workloads": tuple(workloads.values())})
        proposal = dataclasses.replace(proposal, pinned=proposal.pinned | launched)
    proposal = dataclasses.replace(proposal, fresh={**proposal.fresh, BASE: base})
    return proposal.with_layer(BASE, layer or Layer(UNSTORED))


def _with_lease(context: Context, proposal: Proposal, request: Up) -> Proposal:
    (key,) = proposal.own
    layer, release, earlier = proposal.layers[key], proposal.fresh[key], context.store.layers.get(key)
    assert layer is not None
    if earlier is None:
        # The release's number is filled in once it has one.
        stopped = DesiredState(UNSTORED, tuple(placed.name for placed in release.own))
        back_to = stopped if key == PROFILE else None
    else:
        back_to = earlier.lease.back_to if earlier.lease else context.goals.what_serves(key).state
    watched = _watched_for_idleness(context, release, back_to) if request.until_idle is not None else ()
    lease = Lease(back_to, request.seconds, request.until_idle, watched)
    return proposal.with_layer(key, dataclasses.replace(layer, lease=lease))


def until_unused(proposal: Proposal, idle: float) -> Proposal:
    """Give a profile that a request adds its lease."""
    (key,) = proposal.own
    lease = Lease(
        None, idle=idle, watched=tuple(group.name for group in proposal.fresh[key].groups()), on_demand=True
    )
    return proposal.with_layer(key, Layer(UNSTORED, lease=lease))


def _watched_for_idleness(
    context: Context, release: Release, back_to: DesiredState | None
) -> tuple[str, ...]:
    """Name the groups that the lease adds. The model that ran before it may be busy for ever."""
    staying = {group.name for group in context.goals.groups(back_to if back_to and back_to.release else None)}
    new = [group for group in release.groups() if group.name not in staying] or release.groups()
    if not (watched := tuple(group.name for group in new if group.workload.engine.load_path)):
        raise ConfigError(
            f"--until-idle: nothing that {release.profile} starts can say whether it is in use; "
            "give it a time instead, such as --for 2h"
        )
    return watched


def require_room(context: Context, proposal: Proposal) -> None:
    """Refuse an added profile that would give way at once, or that would push another workload out."""
    (key,), before, after = proposal.own, context.goals.wanted, proposal.wanted(context)
    for name, (group, by) in after.displaced.items():
        if after.layer_of[group.workload.name] == key and not group.workload.service:
            why = f"{after.releases[by].profile} needs the node or the port of {name} on {group.nodes[0]}"
        elif by == key and name not in before.displaced and not _may_give_way(group, after):
            why = f"it needs the node or the port of {name} on {group.nodes[0]}"
        else:
            continue
        advice = f"`sparkctl up {after.releases[key].profile}` switches to it instead"
        raise Refused(f"cannot {proposal.action}, and nothing was changed: {why}; {advice}")


def _may_give_way(group: Group, wanted: Wanted) -> bool:
    """Return True if an added exclusive workload may displace this one: a service, or a non-primary one of `base`."""
    placed = group.workload
    is_lesser = placed.service is not None or (placed.in_base and placed.settings.class_ != "primary")
    return is_lesser and bool(wanted.exclusive_nodes.intersection(group.nodes))

"""Builds the proposals that launch a stored release: `restart`, `rollback`, `back` and a lease's end."""

import dataclasses

from sparkctl.api.requests import Back, Restart, Rollback
from sparkctl.cluster.context import Context
from sparkctl.control.proposal import Proposal
from sparkctl.errors import ConfigError, Refused, suggest
from sparkctl.plan.release import Release
from sparkctl.policy.releases import rollback_target
from sparkctl.store.records import (
    BASE,
    FALLBACK,
    PROFILE,
    DesiredState,
    Layer,
    LayerKind,
    Mark,
    ReleaseEntry,
)
from sparkctl.store.wanted import Wanted, layer_for


class Overtaken(Refused):
    def __init__(self) -> None:
        super().__init__("another command has changed what runs in the meantime")


def to_stored(context: Context, state: DesiredState, action: str) -> Proposal:
    """Propose that a release takes over the layer that it was made for."""
    release = context.store.release(state.release)
    key = layer_for(release)
    names, current = [placed.name for placed in release.own], context.store.layers.get(key)
    # What the owner took out of a profile stays out, unless then nothing would be left to start.
    if current and context.goals.profile_up(current):
        down = tuple(name for name in names if name in (*state.down, *current.down))
        state = dataclasses.replace(state, down=down) if len(down) < len(names) else state
    named = frozenset(names).difference(state.down)
    proposal = Proposal(action, {key: Layer.of(state)}, (key,), named=named)
    return (
        proposal.with_layer(FALLBACK, None)
        if key == PROFILE and FALLBACK in context.store.layers
        else proposal
    )


def with_its_lease(context: Context, proposal: Proposal) -> Proposal:
    """Keep the layer's lease, unless the proposal is where the lease would end."""
    key = proposal.own[0]
    layer, lease = proposal.layers[key], context.store.layers[key].lease
    if not (layer and lease) or (lease.back_to and lease.back_to.release == layer.release):
        return proposal
    return proposal.with_layer(key, dataclasses.replace(layer, lease=lease))


def layer_with(wanted: Wanted, workload: str) -> str:
    if workload not in wanted.layer_of:
        profile = wanted.releases[PROFILE].profile if PROFILE in wanted.layers else "what is up"
        raise ConfigError(f'{profile} has no workload "{workload}"; {suggest(workload, wanted.layer_of)}')
    return wanted.layer_of[workload]


def _active(context: Context, action: str) -> Layer:
    context.config.read_or_last_valid()
    if (layer := context.store.layers.get(PROFILE)) is None:
        raise Refused(
            f"nothing has been up yet, so there is nothing to {action}; "
            "`sparkctl profiles` lists what `sparkctl up` can start"
        )
    return layer


def restart(context: Context, request: Restart) -> Proposal:
    wanted = context.goals.wanted
    if request.workload is None or not wanted.layers:
        _active(context, "restart")
    context.config.read_or_last_valid()
    key = layer_with(wanted, request.workload) if request.workload else PROFILE
    layer, names = wanted.layers[key], [request.workload] if request.workload else wanted.names_of(key)
    if set(layer.down) >= set(names):
        layer = dataclasses.replace(layer, down=tuple(name for name in layer.down if name not in names))
    action = f"restart {request.workload or wanted.releases[key].profile}"
    proposal = Proposal(action, {key: layer}, (key,), named=frozenset(names).difference(layer.down))
    held = [(group, by) for group, by in wanted.displaced.values() if group.workload.name in proposal.named]
    if key == PROFILE and FALLBACK in wanted.layers and (not request.workload or held):
        proposal = proposal.with_layer(FALLBACK, None)
    after = proposal.wanted(context)
    for name, (group, by) in after.displaced.items():
        if group.workload.name == request.workload and not by.startswith(LayerKind.JOB):
            raise Refused(
                f"cannot {action}: {name} has given way to {after.releases[by].profile}, and comes back when that ends"
            )
    return proposal.relaunching(context)


def rollback(context: Context, request: Rollback, *, automatic: bool = False) -> Proposal:
    if request.release and request.profile:
        raise ConfigError("give either a release or a profile to roll back")
    number = request.release or _known_good_for(context, request.profile)
    release = _launchable(context, number)
    if (current := context.store.layers.get(key := layer_for(release))) is None:
        _active(context, "roll back")
        raise Refused(
            f"{release.profile} is not up, so there is nothing to roll back; `sparkctl back {number}` starts it"
        )
    if number == current.release:
        raise Refused(f"release {number} is the current one already; `sparkctl restart` launches it again")
    state = DesiredState(number, current.down if key == BASE else (), request.skip)
    proposal = to_stored(context, state, f"roll back to {release.profile} (release {number})")
    return proposal if key == PROFILE and not automatic else with_its_lease(context, proposal)


def _known_good_for(context: Context, profile: str | None) -> int:
    wanted = context.goals.wanted
    keys = wanted.keys(LayerKind.PROFILE, LayerKind.ADDED, LayerKind.BASE)
    layers = {wanted.releases[key].profile: wanted.layers[key] for key in reversed(keys)}
    if profile and profile not in layers:
        raise ConfigError(f'no profile "{profile}" is up; {suggest(profile, layers)}')
    current = layers[profile] if profile else _active(context, "roll back")
    if (entry := rollback_target(context.store.releases.entries(), current.release)) is None:
        raise Refused(
            "there is no other known-good release to go to; `sparkctl back` returns to what "
            "ran before, and `sparkctl releases` lists the numbers that `rollback` takes"
        )
    return entry.id


def _launchable(context: Context, number: int) -> Release:
    context.config.read_or_last_valid()
    if (release := context.goals.named_release(number)).job:
        raise Refused(f"release {number} was a job, which only `sparkctl run` starts")
    return release


def back(context: Context, request: Back) -> Proposal:
    store, wanted = context.store, context.goals.wanted
    if request.release:
        _launchable(context, request.release)
        return _back_to(context, DesiredState(request.release, skip=request.skip))
    leased = [key for key in wanted.keys(LayerKind.ADDED) if wanted.layers[key].lease]
    if leased and not (PROFILE in wanted.layers and wanted.releases[PROFILE].trial):
        return end_lease(context, max(leased, key=lambda key: wanted.layers[key].release))
    layer = _active(context, "go back from")
    if layer.lease:
        return end_lease(context, PROFILE)
    is_left = FALLBACK in wanted.layers or not context.goals.profile_up(layer)
    if is_left and not (wanted.releases[PROFILE].trial and layer.previous):
        return _back_to(context, DesiredState(layer.release, skip=request.skip or layer.skip))
    if layer.previous is None:
        raise Refused(
            f"nothing ran before release {layer.release}, as far as sparkctl knows; "
            "`sparkctl releases` lists the numbers that `back` takes"
        )
    if (entry := store.releases.entry(layer.previous.release)).mark is Mark.BAD:
        raise Refused(_is_bad(entry))
    down = layer.previous.down if context.goals.profile_up(layer.previous) else ()
    return _back_to(context, DesiredState(layer.previous.release, down, request.skip or layer.previous.skip))


def _is_bad(entry: ReleaseEntry) -> str:
    return (
        f"release {entry.id} of {entry.profile} ran before this one, and is marked bad; "
        f"`sparkctl back {entry.id}` launches it all the same"
    )


def _back_to(context: Context, state: DesiredState) -> Proposal:
    profile = context.store.release(state.release).profile
    return to_stored(context, state, f"go back to {profile} (release {state.release})")


def end_lease(context: Context, key: str, why: str | None = None) -> Proposal:
    layer = context.store.layers[key]
    assert layer.lease is not None
    back_to, profile = layer.lease.back_to, context.goals.profile_up(layer.lease.back_to)
    action = (
        f"go back to {profile}" if profile else f"take {context.store.release(layer.release).profile} down"
    )
    proposal = to_stored(context, back_to, action) if back_to else Proposal(action, {key: None}, (key,))
    return dataclasses.replace(proposal, headline=why and f"{action}: {why}")


def to_fallback(context: Context, release: Release, layer: Layer, *, ending_the_lease: bool) -> Proposal:
    assert layer.cause is not None
    reason = layer.cause.reason
    layer, action = (
        dataclasses.replace(layer, release=context.store.releases.add(release)),
        f"fall back to {release.profile}",
    )
    layers = {**(end_lease(context, PROFILE).layers if ending_the_lease else {}), FALLBACK: layer}
    names = frozenset(placed.name for placed in release.own)
    return Proposal(action, layers, (FALLBACK,), f"{action}: {reason}", named=names)


def from_fallback(context: Context) -> Proposal:
    wanted = context.goals.wanted
    names = frozenset(group.workload.name for group in wanted.replaced)
    action = f"go back to {wanted.releases[PROFILE].profile}"
    headline = f"{action}, in place of its fallback {wanted.releases[FALLBACK].profile}"
    layers = {FALLBACK: None, PROFILE: wanted.layers[PROFILE]}
    return Proposal(action, layers, (PROFILE,), headline, named=names)

"""Builds the proposal of `down`."""

import dataclasses
from collections.abc import Collection

from sparkctl.api.requests import Down
from sparkctl.cluster.context import Context
from sparkctl.control.operations.returning import layer_with
from sparkctl.control.proposal import Proposal
from sparkctl.errors import ConfigError, Refused
from sparkctl.store.records import FALLBACK, PROFILE, Layer, LayerKind, kind_of
from sparkctl.store.wanted import Wanted

OWNERS = (LayerKind.PROFILE, LayerKind.ADDED, LayerKind.BASE)


def down(context: Context, request: Down) -> Proposal:
    if sum(map(bool, (request.workload, request.all, request.burst))) > 1:
        raise ConfigError("give only one of a workload, --all and --burst")
    notes = list(filter(None, [context.config.read_or_last_valid()]))
    wanted = context.goals.wanted
    if not wanted.layers and request.workload:
        raise ConfigError(f'there is no workload "{request.workload}", since no profile is up')
    if not wanted.layers and request.burst:
        raise Refused("no profile is up, so there is no burst workload to stop")
    chosen = _chosen(wanted, request)
    layers = {key: _without(wanted, key, names, everything=request.all) for key, names in chosen.items()}
    if any(group.workload.name in chosen.get(PROFILE, ()) for group in wanted.replaced):
        layers[FALLBACK] = None
    notes += [
        f"this also cancels the timed return, so {profile} does not come back by itself; `sparkctl back` starts it"
        for key, layer in layers.items()
        if (lease := wanted.layers[key].lease) and layer and not layer.lease
        if (profile := context.goals.profile_up(lease.back_to))
    ]
    named = {name for names in chosen.values() for name in names}
    if not (request.workload or request.burst):
        named |= _left_over(context, everything=request.all)
    profile = wanted.releases[PROFILE].profile if PROFILE in wanted.layers else ""
    what = "the burst workloads" if request.burst else request.workload or profile
    # Everything cannot be down while a job runs, so `--all` needs the jobs' nodes too.
    own = (*layers, *(wanted.keys(LayerKind.JOB) if request.all else ()))
    return Proposal(f"down {what}".strip(), layers, own, named=frozenset(named), notes=notes)


def _left_over(context: Context, *, everything: bool) -> set[str]:
    """Name what an earlier command could not stop."""
    store = context.store
    launches = [one for one in store.live_launches() if one.release]
    own = {one.workload for one in launches if everything or store.release(one.release).role == PROFILE}
    return own - {group.workload.name for group in context.goals.wanted_groups()}


def _chosen(wanted: Wanted, request: Down) -> dict[str, list[str]]:
    """Name the workloads to stop, by layer."""
    keys = wanted.keys(*OWNERS)
    if request.workload:
        key = layer_with(wanted, request.workload)
        if key == FALLBACK:  # with only the fallback down, it would come straight back
            return {PROFILE: [group.workload.name for group in wanted.replaced]}
        keys = [one for one in keys if one == key or kind_of(one) is LayerKind.ADDED]
        chosen = {one: [request.workload] for one in keys if request.workload in wanted.names_of(one)}
        if not chosen:
            raise Refused(f"{request.workload} belongs to a job; `sparkctl cancel` ends it")
        return chosen
    if request.burst:
        bursts = {
            key: [one.name for one in wanted.releases[key].own if one.settings.class_ == "burst"]
            for key in wanted.keys(LayerKind.PROFILE, LayerKind.ADDED)
        }
        return {key: names for key, names in bursts.items() if names}
    return {key: wanted.names_of(key) for key in keys if request.all or key == PROFILE}


def _without(wanted: Wanted, key: str, names: Collection[str], *, everything: bool) -> Layer | None:
    layer = wanted.layers[key]
    new, by_name = [name for name in names if name not in layer.down], set() if everything else set(names)
    layer = dataclasses.replace(layer, down=(*layer.down, *new))
    if kind_of(key) is LayerKind.BASE:
        until_up = (name for name in (*layer.down_until_up, *new) if name not in by_name)
        return dataclasses.replace(layer, down_until_up=tuple(until_up))
    if set(layer.down) >= set(wanted.names_of(key)):
        return None if kind_of(key) is LayerKind.ADDED else dataclasses.replace(layer, lease=None)
    if layer.lease and (back_to := layer.lease.back_to):
        back_to = dataclasses.replace(back_to, down=tuple(dict.fromkeys([*back_to.down, *names])))
        return dataclasses.replace(layer, lease=dataclasses.replace(layer.lease, back_to=back_to))
    return layer

"""How two releases differ, and which of it a rollback can put back."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sparkctl.plan.hosts import Host
from sparkctl.plan.needs import is_only_recorded
from sparkctl.plan.release import PlacedWorkload, Release

HOST_WORDS = {
    "kernel": "the kernel",
    "cmdline": "the kernel's command line",
    "driver": "the driver",
    "rails": "the rails",
}


class Change(NamedTuple):
    what: str
    before: str | None
    after: str | None
    restorable: bool

    def __str__(self) -> str:
        return f"{self.what} changed from {self.before} to {self.after}; a rollback will not fix this"


def differences(old: Release, new: Release) -> list[Change]:
    before, after = ({placed.name: placed for placed in release.alone().everything} for release in (old, new))
    changes: list[Change] = []
    for name in before | after:
        if name in before and name in after:
            changes += _changes(_declared(before[name]), _declared(after[name]), restorable=True)
            changes += _changes(_recorded(before[name]), _recorded(after[name]), restorable=False)
        else:
            engines = (
                placed.engine.name if placed else None for placed in (before.get(name), after.get(name))
            )
            changes.append(Change(f"workload {name}", next(engines), next(engines), restorable=True))
    return changes + host_differences(old.hosts, new.hosts)


def host_differences(old: Mapping[str, Host], new: Mapping[str, Host]) -> list[Change]:
    both = [node for node in old if node in new]
    before, after = ({k: v for node in both for k, v in _host(node, hosts[node])} for hosts in (old, new))
    return list(_changes(before, after, restorable=False))


def is_declared_alike(one: Release, other: Release) -> bool:
    """Return True if two releases have the same settings, whatever they were built from."""
    return len(one.own) == len(other.own) and all(map(is_placed_alike, one.own, other.own))


def is_placed_alike(one: PlacedWorkload, other: PlacedWorkload) -> bool:
    first, second = (_declared(placed.model_copy(update={"pins": {}, "mods": {}})) for placed in (one, other))
    return first == second


def _changes(before: Mapping[str, str], after: Mapping[str, str], *, restorable: bool) -> Iterator[Change]:
    for what in {**before, **after}:
        # What was not recorded on one side has not been seen to change.
        if before.get(what) != after.get(what) and (restorable or (what in before and what in after)):
            yield Change(what, before.get(what), after.get(what), restorable)


def _declared(placed: PlacedWorkload) -> dict[str, str]:
    settings = placed.settings.model_dump(mode="json") | {"nodes": placed.node_names, "vars": placed.vars}
    flat = dict(_flatten(placed.name, settings))
    for rank, node in enumerate(placed.node_names):
        if (pin := placed.pins.get(node)) and pin.build and not is_only_recorded(placed, rank):
            flat[f"{placed.name}'s {'image' if pin.image_id else 'binary'} on {node}"] = pin.build[:12]
    for folder, mod in placed.mods.items():
        flat[f"{placed.name}'s mod {folder}"] = (mod.content or "")[:12]
    return flat


def _recorded(placed: PlacedWorkload) -> dict[str, str]:
    """List what a release recorded and cannot put back. Weights are keyed by path, since another path is a
    setting.
    """
    secrets = f"the content of {placed.name}'s secret files"
    flat = {secrets: placed.secrets_digest} if placed.secrets_digest else {}
    for rank, node in enumerate(placed.node_names):
        pin, settings = placed.pins.get(node), placed.of_rank(rank)
        if pin and pin.model:
            flat[f"the weights {settings.model} on {node}"] = pin.model[:12]
        if pin and pin.build and is_only_recorded(placed, rank):
            flat[f"the interpreter {settings.build.binary or f'of {placed.name}'} on {node}"] = pin.build[:12]
    return flat


def _host(node: str, host: Host) -> Iterator[tuple[str, str]]:
    for name, words in HOST_WORDS.items():
        if value := getattr(host, name):
            yield f"{words} on {node}", value
    for interface, mtu in host.mtu.items():
        yield f"the MTU of {interface} on {node}", str(mtu)


def _flatten(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten(f"{path}.{key}", inner)
    elif value not in (None, [], ()):
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

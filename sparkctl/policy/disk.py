"""Decides what `disk prune` may remove, and counts each shared file once."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sparkctl.api.disk import DiskItem, PruneRequest, Spared
from sparkctl.errors import ConfigError, Refused, suggest
from sparkctl.policy.releases import KEPT_BUILDS, last_used, rollback_target, worth_keeping
from sparkctl.store.records import ReleaseEntry
from sparkctl.units import show_time
from sparkctl.wire.disk import KINDS, Inventory, Share

OLD = "old release "
NEEDS_SHOWN = 3


class Choice(NamedTuple):
    going: tuple[DiskItem, ...]
    spared: tuple[Spared, ...]


def close_at_hand(
    entries: Sequence[ReleaseEntry], in_use: Collection[int], profiles: Collection[str]
) -> set[int]:
    """Choose the releases that a command may go to without being given their number. The rest are old."""
    present = [entry for entry in entries if entry.profile in profiles]
    known = [number for number in in_use if any(entry.id == number for entry in entries)]
    targets = (rollback_target(entries, number) for number in known)
    stored = (last_used(one for one in present if one.profile == profile) for profile in profiles)
    found = {*(entry.id for entry in targets if entry), *filter(None, [last_used(entries), *stored])}
    return found | worth_keeping(present, in_use, KEPT_BUILDS)


def item_id(node: str, stored: str) -> str:
    return f"{node}:{stored}"


def items_of(node: str, inventory: Inventory, now: float) -> list[DiskItem]:
    """List a node's items by kind, the largest first. What is shared counts for one that is needed, if any is."""
    order = sorted(inventory.stored, key=lambda one: (not one.needed_by, one.is_ours, one.name))
    place = {one.id: number for number, one in enumerate(order)}
    own, shared = collections.Counter[str](), collections.Counter[str]()
    for share in inventory.shares:
        first, *others = sorted(share.holders, key=place.__getitem__)
        own[first] += share.size
        shared.update(dict.fromkeys(others, share.size))
    items = (
        DiskItem(
            id=item_id(node, one.id),
            kind=one.kind,
            name=one.name,
            node=node,
            bytes=own[one.id],
            shared_bytes=shared[one.id],
            last_used=None if one.idle is None else round(now - one.idle, 1),
            needed_by=one.needed_by,
            from_sparkctl=one.is_ours,
            obstacle=one.obstacle,
            path=one.path,
        )
        for one in order
    )
    return sorted(items, key=lambda item: (KINDS.index(item.kind), -item.bytes, item.name))


def freed_by(going: Iterable[DiskItem], shares: Mapping[str, Sequence[Share]]) -> tuple[DiskItem, ...]:
    """Give each item the bytes that removing them all frees. A file stays while anything else has it."""
    items = {item.id: item for item in going}
    freed, held = collections.Counter[str](), collections.Counter[str]()
    for node, share in ((name, one) for name, own in shares.items() for one in own):
        holders = [item_id(node, holder) for holder in share.holders]
        held.update(dict.fromkeys(holders, share.size))
        if not share.is_linked_elsewhere and all(holder in items for holder in holders):
            freed[max(holders, key=lambda holder: items[holder].bytes)] += share.size
    return tuple(
        dataclasses.replace(item, bytes=freed[id], shared_bytes=held[id] - freed[id])
        for id, item in items.items()
    )


def choose(inventories: Mapping[str, Inventory], request: PruneRequest, now: float) -> Choice:
    """Raise if a name stands for nothing, or only for what must stay."""
    items = [item for node, inventory in inventories.items() for item in items_of(node, inventory, now)]
    aliases = {item_id(node, one.id): one.aliases for node in inventories for one in inventories[node].stored}
    asked = [] if request.names else [item for item in items if item.from_sparkctl]
    for name in request.names:
        named = [item for item in items if {name, name.rstrip("/")} & {item.name, *aliases[item.id]}]
        if not named:
            near = suggest(name, {item.name for item in items})
            advice = near if near.startswith("did you") else "`sparkctl disk` lists what there is"
            raise ConfigError(f'there is no "{name}" on {", ".join(inventories)}; {advice}')
        if all(_why_kept(item, request) for item in named):
            raise Refused(_refusal(name, named[0], request))
        asked += [item for item in named if item not in asked]
    going, spared = [], []
    for item in asked:
        if reason := _why_kept(item, request) or _why_recent(item, request, now):
            # Without names, all that is needed would be listed, which is most of it.
            is_news = request.names or (item.obstacle and not _needs(item, request))
            spared += [Spared(item, reason)] if is_news or item.id in (request.only or ()) else []
        elif request.only is None or item.id in request.only:
            going.append(item)
    shares = {node: inventory.shares for node, inventory in inventories.items()}
    return Choice(freed_by(going, shares), tuple(spared))


def _needs(item: DiskItem, request: PruneRequest) -> list[str]:
    return [by for by in item.needed_by if not (request.old_releases and by.startswith(OLD))]


def _why_kept(item: DiskItem, request: PruneRequest) -> str | None:
    if needs := _needs(item, request):
        more = f" and {len(needs) - NEEDS_SHOWN} more" if needs[NEEDS_SHOWN:] else ""
        return f"it is needed by {', '.join(needs[:NEEDS_SHOWN])}{more}"
    return item.obstacle


def _why_recent(item: DiskItem, request: PruneRequest, now: float) -> str | None:
    if request.unused_for is None:
        return None
    if item.last_used is None:
        return "nothing tells when it was last used"
    idle = max(0.0, now - item.last_used)
    return f"it was used {show_time(int(idle))} ago" if idle < request.unused_for else None


def _refusal(name: str, item: DiskItem, request: PruneRequest) -> str:
    message = f"cannot remove {name} from {item.node}: {_why_kept(item, request)}"
    needs = _needs(item, request)
    profiles = [by.removeprefix("profile ") for by in needs if by.startswith("profile ")]
    shipped = [by.removeprefix("shipped profile ") for by in needs if by.startswith("shipped profile ")]
    if needs and all(by.startswith(OLD) for by in needs):
        return f"{message}; add --old-releases if you will not go back to {'them' if needs[1:] else 'it'}"
    if len(profiles) + len(shipped) < len(needs):  # no change to a profile would be enough
        return message
    if profiles:
        return f"{message}; first delete the profile {profiles[0]}, or change what it names"
    if shipped:
        return f"{message}; to let go of it, write `workloads: {{}}` into your own profiles/{shipped[0]}.yaml"
    return message

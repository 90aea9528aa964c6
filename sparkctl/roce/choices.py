"""What comes of a GID index that sparkctl does not choose: a pinned one, or Flare's own."""

from collections.abc import Iterable

from sparkctl.roce.fabric import Link
from sparkctl.roce.rails import ipv4_of
from sparkctl.wire.facts import Facts, Hca

FLARE_PREFERS = 3
FLARE_SEARCHES = 16


def contradiction(index: int, hcas: Iterable[Hca], link: Link) -> str | None:
    """Why a pinned index cannot work on these HCAs, if it cannot."""
    for hca in hcas:
        right = [rail.gid_index for rail in link.rails if rail.hca == hca.name]
        right = right or [gid.index for gid in hca.gids if ipv4_of(gid)]
        if index not in right:
            slot = next(
                (f"holds {gid.gid} ({gid.type})" for gid in hca.gids if gid.index == index), "is empty"
            )
            instead = f"its address is at {right[0]}" if right else "it has no IPv4 entry"
            return f"slot {index} of {hca.name} {slot}, and {instead}"
    return None


def named_by_nccl(setting: str, facts: Facts) -> list[Hca]:
    """The active HCAs that `NCCL_IB_HCA` selects: by prefix, exactly after `=`, the rest after `^`."""
    excluding = setting.startswith("^")
    exact = setting.removeprefix("^").startswith("=")
    names = [entry.partition(":")[0] for entry in setting.lstrip("^=").split(",") if entry]

    def is_named(hca: Hca) -> bool:
        return any(hca.name == name if exact else hca.name.startswith(name) for name in names)

    return [hca for hca in facts.hcas if hca.active and is_named(hca) != excluding]


def flare_choice(facts: Facts) -> tuple[int | None, frozenset[str]]:
    """The one index that Flare takes for a whole host, and the HCAs that it keeps, dropping the rest."""
    slots = {hca.name: {gid.index for gid in hca.gids if ipv4_of(gid)} for hca in facts.hcas if hca.active}
    if slots and all(FLARE_PREFERS in indexes for indexes in slots.values()):
        index: int | None = FLARE_PREFERS
    else:
        index = min(
            (slot for indexes in slots.values() for slot in indexes if slot < FLARE_SEARCHES), default=None
        )
    return index, frozenset(name for name, indexes in slots.items() if index in indexes)

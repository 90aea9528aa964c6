"""Which release a rollback goes to, and which releases are worth keeping."""

import collections
from collections.abc import Collection, Iterable, Sequence

from sparkctl.plan.needs import is_only_recorded
from sparkctl.plan.release import PlacedWorkload, Release
from sparkctl.store.records import PROFILE, Mark, ReleaseEntry

KEPT_RECORDS = 200
# An image is tens of gigabytes.
KEPT_BUILDS = 5
# The newest, and the one that a rollback from it would go to.
KEPT_GOOD_OF_EACH = 2


def rollback_target(entries: Sequence[ReleaseEntry], current: int) -> ReleaseEntry | None:
    """Find this profile's newest other known-good release, else the last known-good one in the same layer."""
    left = next(entry for entry in entries if entry.id == current)
    good = [
        entry for entry in entries if entry.known_good and entry.id != current and entry.role == left.role
    ]
    own = [entry for entry in good if entry.profile == left.profile]
    return max(own or (good if left.role == PROFILE else ()), key=lambda entry: entry.used, default=None)


def last_used(entries: Iterable[ReleaseEntry]) -> int | None:
    """Choose the release that ran last as the active profile and is not marked bad. A trial is the last resort."""
    sound = (
        entry for entry in entries if entry.used and entry.role == PROFILE and entry.mark is not Mark.BAD
    )
    entry = max(sound, key=lambda entry: (not entry.trial, entry.used), default=None)
    return entry.id if entry else None


def why_rejected(placed: PlacedWorkload, bad: Release, sound: Sequence[Release]) -> str | None:
    """Say what a workload shares with a bad release and with no sound one, since only that can be to blame."""
    suspects = _traits(bad.own) - _traits([one for release in sound for one in release.own])
    if placed.identity in suspects:
        return "would run just as in"
    # With nothing sound to compare with, a build is no likelier to be at fault than the settings.
    return "has the same build as" if sound and suspects & _traits([placed]) else None


def _traits(workloads: Iterable[PlacedWorkload]) -> set[str]:
    traits = set()
    for placed in (placed for placed in workloads if not placed.service):
        ranks = (node for rank, node in enumerate(placed.node_names) if not is_only_recorded(placed, rank))
        builds = (placed.pins[node].build for node in ranks if node in placed.pins)
        traits |= {placed.identity, *filter(None, builds)}
    return traits


def worth_keeping(entries: Sequence[ReleaseEntry], in_use: Collection[int], newest: int) -> set[int]:
    by_use = sorted(entries, key=lambda entry: -entry.used)
    good: collections.Counter[str] = collections.Counter()
    kept = {*in_use, *(entry.id for entry in by_use[:newest])}
    for entry in by_use:
        good[entry.profile] += entry.known_good
        if entry.known_good and good[entry.profile] <= KEPT_GOOD_OF_EACH:
            kept.add(entry.id)
    return kept

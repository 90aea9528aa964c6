"""Which release a rollback goes to, and which releases are worth keeping."""

import collections
from collections.abc import Collection, Sequence

from sparkctl.store.records import ReleaseEntry

KEPT_RECORDS = 200
# An image is tens of gigabytes.
KEPT_BUILDS = 5
# The newest, and the one that a rollback from it would go to.
KEPT_GOOD_OF_EACH = 2


def rollback_target(entries: Sequence[ReleaseEntry], current: int) -> ReleaseEntry | None:
    """This profile's newest other known-good release, else the known-good one that ran last before it."""
    profile = next(entry.profile for entry in entries if entry.id == current)
    good = [entry for entry in entries if entry.known_good and entry.id != current]
    own = [entry for entry in good if entry.profile == profile]
    return max(own or good, key=lambda entry: entry.used, default=None)


def worth_keeping(entries: Sequence[ReleaseEntry], in_use: Collection[int], newest: int) -> set[int]:
    by_use = sorted(entries, key=lambda entry: -entry.used)
    good: collections.Counter[str] = collections.Counter()
    kept = {*in_use, *(entry.id for entry in by_use[:newest])}
    for entry in by_use:
        good[entry.profile] += entry.known_good
        if entry.known_good and good[entry.profile] <= KEPT_GOOD_OF_EACH:
            kept.add(entry.id)
    return kept

"""Finds out whether what is about to be launched is what a rollback left behind."""

from collections.abc import Sequence

from sparkctl.cluster.context import Context
from sparkctl.plan.diff import is_declared_alike
from sparkctl.plan.release import PlacedWorkload, Release
from sparkctl.policy.releases import why_rejected
from sparkctl.store.records import Mark

BAD_RELEASES_READ = 20


def rejected_builds(context: Context, workloads: Sequence[PlacedWorkload]) -> dict[str, str]:
    """Say, by workload, how it is like a release that is marked bad."""
    entries, read = context.store.releases.entries() if workloads else [], context.store.release
    found: dict[str, str] = {}
    for bad in [entry for entry in entries if entry.mark is Mark.BAD][:BAD_RELEASES_READ]:
        sound = [
            read(one.id)
            for one in entries
            if (one.id == bad.replaced_by and one.mark is not Mark.BAD)
            or (one.known_good and (one.profile == bad.profile or one.used > bad.used))
        ]
        for placed in workloads:
            if placed.name not in found and (why := why_rejected(placed, read(bad.id), sound)):
                found[placed.name] = f"{why} release {bad.id} of {bad.profile}, which is marked bad"
    return found


def rejected_file(context: Context, declared: Release, current: int) -> int | None:
    """Return the bad release that was left for the current one, if the profile's file still says what it said."""
    entries = context.store.releases.entries()
    for entry in (one for one in entries if one.mark is Mark.BAD and one.profile == declared.profile):
        is_later = entry.id != current and (entry.replaced_by == current or entry.id > current)
        if is_later and is_declared_alike(context.store.release(entry.id), declared):
            return entry.id
    return None

"""Tracks a release's `expect.tests`. The results belong to the release, so a restart clears no failure."""

from collections.abc import Iterable

from sparkctl.cluster.context import Context
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Group
from sparkctl.policy.health import missed
from sparkctl.store.records import Launch


def pending_tests(context: Context, release: int, group: Group) -> list[str]:
    expected = dict.fromkeys(group.workload.settings.expect.tests)
    verdicts = context.store.results.verdicts(release, group.name) if expected else {}
    return [name for name in expected if name not in verdicts or verdicts[name].again]


def misses_of(context: Context, launch: Launch) -> dict[str, str]:
    if not launch.release or not (expected := context.goals.settings(launch).expect.tests):
        return {}
    verdicts = context.store.results.verdicts(launch.release, launch.group)
    known = (verdicts[name] for name in expected if name in verdicts)
    return {one.check: one.message for one in known if one.level != "ok" and not one.again}


def note_misses(context: Context, serving: Iterable[Launch]) -> None:
    """Copy the failed tests to the launches, since health is judged from those."""
    for launch in serving:
        if (misses := misses_of(context, launch)) != launch.missed_tests:
            for name in sorted(misses.keys() - launch.missed_tests.keys()):
                context.events.record(EventKind.DEGRADED, missed(name, misses[name]), workload=launch.group)
            launch.missed_tests = misses
            context.store.save(launch)

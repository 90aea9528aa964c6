"""`releases`: the list, marks, and the difference between two."""

import dataclasses

from sparkctl.control import speeds
from sparkctl.control.facts import gather
from sparkctl.control.world import World
from sparkctl.documents import Document
from sparkctl.errors import ConfigError
from sparkctl.plan.diff import differences
from sparkctl.plan.hosts import host_of


def list_releases(world: World, limit: int | None) -> Document:
    """The wanted one is listed however old it is."""
    store, wanted = world.store, world.store.wanted
    entries = store.releases.entries(limit=limit)
    if wanted and all(entry.id != wanted.release for entry in entries):
        entries.append(store.releases.entry(wanted.release))
    return {
        "releases": [
            {
                **dataclasses.asdict(entry),
                "known_good": entry.known_good,
                "current": wanted is not None and wanted.release == entry.id,
            }
            for entry in entries
        ],
        "total": store.releases.count(),
    }


def show_release(world: World, number: int) -> Document:
    release, results = world.named_release(number), world.store.results
    entry = dataclasses.asdict(world.store.releases.entry(number))
    tests = {group.name: _verdicts(world, number, group.name) for group in release.launchable}
    return {
        **entry,
        **release.model_dump(mode="json", exclude_defaults=True),
        "tests": {name: verdicts for name, verdicts in tests.items() if verdicts},
        "benches": [speeds.describe(world, bench) for bench in results.benches(number)],
    }


def _verdicts(world: World, release: int, group: str) -> dict[str, Document]:
    verdicts = world.store.results.verdicts(release, group)
    return {name: {"level": one.level, "message": one.message} for name, one in verdicts.items()}


def mark(world: World, number: int, verdict: str) -> Document:
    profile = world.named_release(number).profile
    world.store.releases.mark(number, verdict)
    world.record("marked", f"release {number} of {profile} is marked {verdict} by hand")
    return {"id": number, "profile": profile, "known_good": verdict == "good"}


async def diff(world: World, first: int, second: int | None) -> Document:
    """Without `second`, against the wanted release on the hosts as they are now."""
    old, wanted = world.named_release(first), world.store.wanted
    if (number := second or (wanted.release if wanted else None)) is None:
        raise ConfigError("no release is up, so name two")
    new = world.named_release(number)
    if second is None:
        world.last_good_cluster()
        answers = await gather(world, (await world.look(old.hosts)).replies)
        new = new.model_copy(
            update={"hosts": {node: host_of(facts) for node, facts in answers.replies.items()}}
        )
    before, after = (world.store.releases.entry(one).measured for one in (first, number))
    return {
        "from": first,
        "to": number,
        "changes": [change._asdict() for change in differences(old, new)],
        "measured": [
            {
                "workload": name,
                "before": dataclasses.asdict(before[name]),
                "after": dataclasses.asdict(after[name]),
            }
            for name in before
            if name in after
        ],
        "tests": [
            {"workload": group.name, "check": check, "before": then, "after": now}
            for group in new.launchable
            for check, now in _verdicts(world, number, group.name).items()
            if (then := _verdicts(world, first, group.name).get(check)) and then["level"] != now["level"]
        ],
        "benches": speeds.between(world, first, number),
    }

"""`releases`: the list, marks, and the difference between two."""

import dataclasses
from typing import Any

from sparkctl.control.facts import gather
from sparkctl.control.world import World
from sparkctl.errors import ConfigError
from sparkctl.plan.diff import differences
from sparkctl.plan.hosts import host_of

Document = dict[str, Any]


def list_releases(world: World) -> Document:
    store, wanted = world.store, world.store.wanted
    return {
        "releases": [
            {
                **dataclasses.asdict(entry),
                "known_good": entry.known_good,
                "current": wanted is not None and wanted.release == entry.id,
            }
            for entry in store.releases.entries()
        ]
    }


def show_release(world: World, number: int) -> Document:
    release = world.named_release(number)
    entry = dataclasses.asdict(world.store.releases.entry(number))
    return {**entry, **release.model_dump(mode="json", exclude_defaults=True)}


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
    }

"""Describes the releases: the list, one in full, and the difference between two."""

from dataclasses import asdict

from sparkctl.cluster.context import Context
from sparkctl.cluster.facts import gather
from sparkctl.documents import Document
from sparkctl.errors import ConfigError
from sparkctl.plan.diff import differences
from sparkctl.plan.hosts import host_of
from sparkctl.store.records import PROFILE, ReleaseEntry
from sparkctl.store.store import KEPT_JOBS
from sparkctl.store.wanted import layer_for
from sparkctl.views import benches, scores
from sparkctl.wire.codec import encode


def list_releases(context: Context, limit: int | None) -> Document:
    """List the newest releases, and the wanted ones however old they are."""
    releases, layers = (
        context.store.releases,
        {layer.release: key for key, layer in context.store.layers.items()},
    )
    entries = releases.entries(limit=limit)
    entries += [releases.entry(number) for number in layers if all(entry.id != number for entry in entries)]
    current = next((number for number in layers if layers[number] == PROFILE), None)
    jobs = context.store.operations.jobs(KEPT_JOBS)
    of_jobs = {layer.release for job in jobs for key in job.own if (layer := job.layers.get(key))}
    listed = [
        _entry(context, one)
        | {"known_good": one.known_good, "current": one.id == current, "layer": layers.get(one.id)}
        | {"job": one.id in of_jobs}
        for one in entries
    ]
    return {"releases": listed, "total": releases.count()}


def _entry(context: Context, entry: ReleaseEntry) -> Document:
    return asdict(entry) | {"used": entry.used and context.store.clock.to_wall(entry.used)}


def show_release(context: Context, number: int) -> Document:
    release, results = context.goals.named_release(number), context.store.results
    entry = _entry(context, context.store.releases.entry(number))
    tests = {group.name: _verdicts(context, number, group.name) for group in release.groups()}
    return {
        **entry,
        **release.model_dump(mode="json", exclude_defaults=True),
        "tests": {name: verdicts for name, verdicts in tests.items() if verdicts},
        "benches": [benches.describe(context, bench) for bench in results.benches(number)],
        "rows": encode(scores.scoreboard(context, number).rows),
    }


def _verdicts(context: Context, release: int, group: str) -> dict[str, Document]:
    verdicts = context.store.results.verdicts(release, group)
    return {name: {"level": one.level, "message": one.message} for name, one in verdicts.items()}


async def diff(context: Context, first: int, second: int | None) -> Document:
    """Compare two releases. Without `second`, compare with the wanted release on the hosts as they are now."""
    old = context.goals.named_release(first)
    wanted = context.store.layers.get(layer_for(old))
    if (number := second or (wanted.release if wanted else None)) is None:
        raise ConfigError(
            "no profile is up to compare with, so give two releases; `sparkctl releases` lists them"
        )
    new = context.goals.named_release(number)
    if second is None:
        context.config.read_or_last_valid()
        answers = await gather(context, (await context.nodes.fetch_states(old.hosts)).replies)
        hosts = {node: host_of(facts) for node, facts in answers.replies.items()}
        new = new.model_copy(update={"hosts": hosts})
    before, after = (context.store.releases.entry(one).measured for one in (first, number))
    return {
        "from": first,
        "to": number,
        "changes": [change._asdict() for change in differences(old, new)],
        "measured": [
            {"workload": name, "before": asdict(before[name]), "after": asdict(after[name])}
            for name in before
            if name in after
        ],
        "tests": [
            {"workload": group.name, "check": check, "before": then, "after": now}
            for group in new.groups()
            for check, now in _verdicts(context, number, group.name).items()
            if (then := _verdicts(context, first, group.name).get(check)) and then["level"] != now["level"]
        ],
        "benches": benches.between(context, first, number),
    }

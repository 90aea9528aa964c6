"""Stored benches as documents, for `bench` and `releases`."""

import dataclasses
from collections.abc import Collection

from sparkctl.cluster.context import Context
from sparkctl.documents import Document
from sparkctl.policy.speed import changes, comparable, is_noise, levels, prefill_speed
from sparkctl.store.result_records import Bench


def describe(context: Context, bench: Bench) -> Document:
    entry = context.store.releases.entry(bench.release)
    return dataclasses.asdict(bench) | {
        "profile": entry.profile,
        "known_good": entry.known_good,
        "spoiled": bench.spoiled,
        "prefill_tokens_per_second": prefill_speed(bench),
        "levels": [level._asdict() for level in levels(bench).values()],
    }


def report(context: Context, bench: Bench, baseline: Bench | None) -> Document:
    document, change = describe(context, bench), changes(baseline, bench)
    for level in document["levels"]:
        count = level["concurrency"]
        level["change_percent"] = round(change[count], 1) if count in change else None
        spreads = [levels(one)[count].spread_percent for one in (bench, baseline) if one and count in change]
        level["noise"] = is_noise(change.get(count, 0), *spreads)
    return document | {"baseline": describe(context, baseline) if baseline else None}


def between(context: Context, first: int, second: int) -> list[Document]:
    """Pair each workload's newest clean bench of `second` with another clean bench of `first`."""
    before = [bench for bench in context.store.results.benches(first) if not bench.spoiled]
    after = [bench for bench in context.store.results.benches(second) if not bench.spoiled]
    reports = []
    names = {group.name for group in context.store.release(second).groups()}
    for name, size in dict.fromkeys((bench.workload, bench.context) for bench in after):
        own = [bench for bench in after if (bench.workload, bench.context) == (name, size)]
        pairs = [(new, _partner(new, before, names)) for new in own]
        reports.append(report(context, *next((pair for pair in pairs if pair[1]), pairs[0])))
    return reports


def _partner(new: Bench, others: list[Bench], names: Collection[str]) -> Bench | None:
    """A bench under another name will do, unless the new release has a workload of that name too."""
    alike = [old for old in others if old.workload == new.workload]
    alike += [old for old in others if old.workload not in names]
    earlier = (old for old in alike if old.release != new.release or old.id < new.id)
    return comparable(earlier, new.max_tokens, levels(new), new.context, new.prompts)

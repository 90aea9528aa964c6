"""Stored benches as documents, for `bench` and `releases`."""

import dataclasses

from sparkctl.cluster.context import Context
from sparkctl.documents import Document
from sparkctl.policy.speed import changes, comparable, levels
from sparkctl.store.records import Bench


def describe(context: Context, bench: Bench) -> Document:
    entry = context.store.releases.entry(bench.release)
    return dataclasses.asdict(bench) | {
        "profile": entry.profile,
        "known_good": entry.known_good,
        "spoiled": bench.spoiled,
        "levels": [level._asdict() for level in levels(bench).values()],
    }


def report(context: Context, bench: Bench, baseline: Bench | None) -> Document:
    document, change = describe(context, bench), changes(baseline, bench)
    for level in document["levels"]:
        count = level["concurrency"]
        level["change_percent"] = round(change[count], 1) if count in change else None
    return document | {"baseline": describe(context, baseline) if baseline else None}


def between(context: Context, first: int, second: int) -> list[Document]:
    """Pair each workload's newest clean bench of `second` with another clean bench of `first`."""
    before = [bench for bench in context.store.results.benches(first) if not bench.spoiled]
    after = [bench for bench in context.store.results.benches(second) if not bench.spoiled]
    reports = []
    for name in dict.fromkeys(bench.workload for bench in after):
        own = [bench for bench in after if bench.workload == name]
        pairs = [(new, _partner(new, before)) for new in own]
        reports.append(report(context, *next((pair for pair in pairs if pair[1]), pairs[0])))
    return reports


def _partner(new: Bench, others: list[Bench]) -> Bench | None:
    alike = (old for old in others if old.workload == new.workload)
    earlier = (old for old in alike if old.release != new.release or old.id < new.id)
    return comparable(earlier, new.max_tokens, levels(new))

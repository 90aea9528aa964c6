"""The rows of a comparison, and the scoreboard of all that was ever measured."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from sparkctl.api import scores as api
from sparkctl.api.benches import GpuUnderLoad
from sparkctl.cluster.context import Context
from sparkctl.policy.speed import changes, comparable, describe_method, is_noise, levels, prefill_speed
from sparkctl.store.records import ReleaseEntry
from sparkctl.store.result_records import Bench
from sparkctl.store.score_records import Score


def scoreboard(context: Context, release: int | None = None) -> api.Scoreboard:
    entries = {entry.id: entry for entry in context.store.releases.entries()}
    scores = sorted(_all_scores(context, entries), key=lambda score: score.time)
    return api.Scoreboard(tuple(_row(one, entries) for one in scores if release in (None, one.release)))


def _all_scores(context: Context, entries: Mapping[int, ReleaseEntry]) -> list[Score]:
    """Add the benches of an earlier sparkctl and the releases that were only tested, which have no stored row."""
    results, scores = context.store.results, context.store.scores.all()

    def made_up(release: int, workload: str, time: float, benches: tuple[Bench, ...]) -> Score:
        entry = entries[release]
        score = Score(entry.profile, time, entry.set, release, workload, benches=benches)
        if start := entry.measured.get(workload):
            score.start_seconds, score.kv_tokens = start.start_seconds, start.kv_tokens
        return score

    known = {bench.id for score in scores for bench in score.benches}
    older = (one for one in results.all_benches() if one.id not in known and one.release in entries)
    scores += [made_up(bench.release, bench.workload, bench.time, (bench,)) for bench in older]
    newest = {(score.release, score.workload): score for score in scores if score.operation is None}
    for release, workload in (pair for pair in results.tested() if pair[0] in entries):
        verdicts = tuple(results.verdicts(release, workload).values())
        if (score := newest.get((release, workload))) is None:
            time = max(one.time or entries[release].created for one in verdicts)
            scores.append(score := made_up(release, workload, time, ()))
        score.checks = verdicts
    return scores


def compared(context: Context, operation: int, against: int | None, allowance: float | None) -> api.Compared:
    entries = {entry.id: entry for entry in context.store.releases.entries()}
    scores = context.store.scores.of(operation)
    again = next((score for score in scores if score.repeats is not None), None)
    first = next((score for score in scores if not score.error), None)
    own = first.benches if first else ()
    drift: dict[int, dict[int, float]] = collections.defaultdict(dict)
    for bench in again.benches if again else ():
        drift[bench.context] = changes(_alike(own, bench), bench)
    measured_here = {bench.id for score in scores for bench in score.benches}
    stored = context.store.results.benches(against) if against else ()
    baselines = [one for one in stored if not one.spoiled and one.id not in measured_here] if against else own
    rows = [_row(score, entries, baselines, drift) for score in scores if score is not again]
    if allowance is not None:
        rows = [dataclasses.replace(row, too_slow=_is_slower(row, allowance)) for row in rows]
    return api.Compared(
        tuple(rows),
        _row(again, entries, own) if again else None,
        against or (first.release if first else None),
    )


def _is_slower(row: api.Row, allowance: float) -> bool:
    return not row.error and any(-(speed.change_percent or 0) > allowance for speed in row.speeds)


def _alike(candidates: Sequence[Bench], bench: Bench) -> Bench | None:
    others = (one for one in candidates if one.id != bench.id)
    return comparable(others, bench.max_tokens, levels(bench), bench.context, bench.prompts)


def _speeds(bench: Bench, baseline: Bench | None, drift: Mapping[int, float]) -> Iterator[api.Speed]:
    change, before = changes(baseline, bench), levels(baseline) if baseline else {}
    for count, level in levels(bench).items():
        figures = level.tokens_per_second, bench.context, level.spread_percent, level.first_token_seconds
        speed = api.Speed(count, *figures)
        if count in change:
            noise = is_noise(
                change[count], level.spread_percent, before[count].spread_percent, drift.get(count)
            )
            speed = dataclasses.replace(speed, change_percent=round(change[count], 1), noise=noise)
        yield speed


def _row(
    score: Score,
    entries: Mapping[int, ReleaseEntry],
    baselines: Sequence[Bench] = (),
    drift: Mapping[int, Mapping[int, float]] | None = None,
) -> api.Row:
    benches = score.benches
    return api.Row(
        release=score.release,
        profile=score.profile,
        set=score.set,
        error=score.error
        or ("too few runs were clean for a verdict" if any(one.spoiled for one in benches) else None),
        start_seconds=score.start_seconds,
        kv_tokens=score.kv_tokens,
        lowest_available=score.lowest_available,
        speeds=tuple(
            speed
            for bench in benches
            for speed in _speeds(bench, _alike(baselines, bench), (drift or {}).get(bench.context, {}))
        ),
        checks=tuple(
            api.Check(one.check, one.level, one.message, one.effort, one.right, one.asked)
            for one in score.checks
        ),
        prefill=tuple(api.Prefill(bench.context, prefill_speed(bench)) for bench in benches if bench.context),
        lowest_node=score.lowest_node,
        guard=score.guard,
        side_load=api.SideLoad(**vars(score.side_load)) if score.side_load else None,
        time=score.time,
        workload=score.workload,
        nodes=tuple(GpuUnderLoad(**vars(node)) for node in score.nodes),
        method=_method(benches) if benches else None,
        notes=entries[score.release].notes if score.release in entries and score.release else (),
        operation=score.operation,
        again=score.repeats is not None,
    )


def _method(benches: Sequence[Bench]) -> str:
    first = benches[0]
    runs = first.runs_wanted or len(first.runs) // len(levels(first))
    return describe_method(
        runs, first.max_tokens, [one.context for one in benches], first.prompts, first.exclusive
    )

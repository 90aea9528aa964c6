"""The rows of a `compare`: what each launches, whether it would pass its checks, and how long it will take."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

from sparkctl.api import scores as api
from sparkctl.api.requests import Compare
from sparkctl.cluster.context import Context
from sparkctl.cluster.profiles import read_profile
from sparkctl.cluster.start_times import like_start
from sparkctl.config.files import profile_files
from sparkctl.config.suite import Suite, load_suite
from sparkctl.control.operations import plans, returning, starting
from sparkctl.control.proposal import Proposal
from sparkctl.control.steps.admit import admit
from sparkctl.errors import ConfigError, Refused, SparkctlError
from sparkctl.plan.release import PlacedWorkload, Release, nodes_of
from sparkctl.policy import comparison_times
from sparkctl.policy.speed import comparable, describe_method, prompts_digest
from sparkctl.policy.suite import PlannedCheck, checks_for, method_of, require_known_checks
from sparkctl.policy.variations import variations
from sparkctl.store.records import FALLBACK, PROFILE, Claim, DesiredState
from sparkctl.store.score_records import Comparison, PlannedRow, Score
from sparkctl.wire.codec import decode, encode


class Estimate(NamedTuple):
    seconds: float
    guessed: bool


async def plan_comparison(context: Context, request: Compare) -> Comparison:
    """Read the suite and every profile. A mistake in any of them is raised now, and not hours later."""
    context.config.read()
    names, suite = profile_files(context.home), load_suite(context.home)
    builds = [
        int(name) if name.isascii() and name.isdecimal() and len(name) < 19 and name not in names else name
        for name in request.builds
    ]
    profiles = sum(isinstance(build, str) for build in builds)
    if not profiles and (request.vary or request.set):
        raise ConfigError("a release is launched as it is, so --vary and --set need a profile")
    varied, rows = variations(request.vary, profiles, len(builds) - profiles), []
    for build in builds:
        if isinstance(build, int):
            rows.append(_stored_row(context, build))
            continue
        for settings in varied:
            release, _ = await read_profile(context, build, (*request.set, *settings))
            rows.append(
                PlannedRow(build, release.overrides, None, release.model_dump_json(), release.fallback)
            )
    plan = Comparison(
        tuple(rows), method_of(suite, request), suite.model_dump_json(), json.dumps(encode(request))
    )
    models = [_model_of(release_of(context, row), request.workload) for row in rows]
    require_known_checks(suite, (one.settings for one in models), (*request.only_tests, *request.skip_tests))
    if request.against:
        _require_baseline(context, plan, request.against)
    return plan


def _stored_row(context: Context, number: int) -> PlannedRow:
    release = context.goals.named_release(number)
    if release.job or release.role != PROFILE:
        raise ConfigError(f"release {number} was not an active profile; name its profile, {release.profile}")
    return PlannedRow(release.profile, context.store.releases.entry(number).set, number)


def _model_of(release: Release, name: str | None) -> PlacedWorkload:
    served = (
        one
        for one in release.own
        if one.engine.serves_model or one.engine.name == "ollama" or one.settings.openai
    )
    if not (models := [one for one in served if name in (None, one.name)]):
        raise ConfigError(f"{release.profile} has no model {f'named {name} ' if name else ''}to measure")
    return min(models, key=lambda one: one.settings.class_ != "primary")


def _require_baseline(context: Context, plan: Comparison, number: int) -> None:
    context.goals.named_release(number)
    method, benches = plan.method, context.store.results.benches(number)
    alike = method.tokens, method.concurrency, method.contexts[0], prompts_digest(method.prompts)
    if not comparable((one for one in benches if not one.spoiled), *alike):
        raise Refused(
            f"release {number} has no clean bench with the same options; "
            f"make it one of the rows, by adding {number} to the profiles"
        )


def request_of(plan: Comparison) -> Compare:
    return decode(Compare, json.loads(plan.request))


def release_of(context: Context, row: PlannedRow) -> Release:
    if row.release:
        return context.store.release(row.release)
    release = Release.model_validate(json.loads(row.body or ""))
    return release.model_copy(update={"overrides": row.set, "fallback": row.fallback})


def checks_of(context: Context, plan: Comparison, row: PlannedRow) -> list[PlannedCheck]:
    if row.repeats is not None:
        return []
    request, suite = request_of(plan), Suite.model_validate_json(plan.suite)
    settings = _model_of(release_of(context, row), request.workload).settings
    return checks_for(suite, settings, request.only_tests, request.skip_tests, request.effort)


def propose_row(context: Context, row: PlannedRow, skip: tuple[str, ...]) -> Proposal:
    """Propose a fresh start of the row's workloads, even of those that run already just as it wants them."""
    if row.release:
        proposal = returning.to_stored(context, DesiredState(row.release, skip=skip), f"start {row.profile}")
    else:
        proposal = starting.switch_to(context, release_of(context, row), [], skip)
    return proposal.relaunching(context)


def claim_of(context: Context, plan: Comparison) -> Claim:
    claims = [propose_row(context, row, ()).claim(context) for row in plan.rows]
    own = (group for row in plan.rows for group in release_of(context, row).groups())
    nodes = dict.fromkeys([*nodes_of(own), *(node for claim in claims for node in claim.nodes)])
    names = {name for claim in claims for name in claim.workloads}
    return Claim(tuple(nodes), tuple(sorted(names)), (PROFILE, FALLBACK))


def start_estimate(context: Context, release: Release) -> Estimate:
    starts = [like_start(context.store, placed) for placed in release.own if not placed.service]
    unknown = comparison_times.START_SECONDS if None in starts else 0.0
    return Estimate(max(unknown, sum(start.seconds for start in starts if start)), bool(unknown))


def estimates(
    context: Context, plan: Comparison, done: Sequence[Score], returns_to: int | None
) -> list[Estimate]:
    """Estimate each row that is left, then the second measurement of the first, and then the way back."""
    again = [dataclasses.replace(plan.rows[0], repeats=0)] if plan.rows[1:] else []
    earlier, request, found = done or context.store.scores.last_compared(), request_of(plan), []
    starts = [score.start_seconds for score in done if score.start_seconds]
    for row in [*plan.rows, *again][len(done) :]:
        checks, start = checks_of(context, plan, row), start_estimate(context, release_of(context, row))
        if start.guessed and starts:
            start = Estimate(max(starts), False)
        known = comparison_times.as_before(plan.method, checks, earlier)
        side_load = request.side_load_seconds if request.side_load and row.repeats is None else 0
        seconds = known or comparison_times.guess(plan.method, checks) + side_load
        if not known and (times := [score.measure_seconds for score in done if score.measure_seconds]):
            seconds = min(seconds, max(times))
        found.append(Estimate(start.seconds + seconds, start.guessed or not known))
    return [*found, *([start_estimate(context, context.store.release(returns_to))] if returns_to else [])]


async def dry_run(context: Context, request: Compare) -> api.ComparisonPlan:
    await context.config.settle_names()
    options, plan = plans.options_of(request), await plan_comparison(context, request)
    layer = context.store.layers.get(PROFILE)
    returns_to = layer.release if layer and context.goals.profile_up(layer) else None
    times, rows = estimates(context, plan, (), returns_to), []
    for row, estimate in zip(plan.rows, times, strict=False):
        try:
            plans.require_possible(context, proposal := propose_row(context, row, options.skip))
            findings = (await admit(context, proposal, options)).findings
            error = "\n".join(str(one) for one in findings if one.level == "fail") or None
        except SparkctlError as refusal:
            findings, error = [], str(refusal)
        warnings = dict.fromkeys(one.message for one in findings if one.level == "warn")
        rows.append(
            api.PlannedRow(row.release, row.profile, row.set, error, (*warnings,), round(estimate.seconds))
        )
    method = plan.method
    return api.ComparisonPlan(
        ok=not any(row.error for row in rows),
        rows=tuple(rows),
        seconds=round(sum(one.seconds for one in times)),
        guessed=any(one.guessed for one in times),
        method=describe_method(
            method.runs, method.tokens, method.contexts, prompts_digest(method.prompts), True
        ),
        returns_to=returns_to,
    )

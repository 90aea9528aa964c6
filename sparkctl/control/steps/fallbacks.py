"""Pins a profile's fallback while the owner is there, since at night no file is read."""

from sparkctl.checks import CHECKS, run_checks
from sparkctl.checks.input import CheckInput
from sparkctl.cluster import secrets
from sparkctl.cluster.facts import FactsQuery, gather
from sparkctl.cluster.profiles import read_placements
from sparkctl.control.running_operation import RunningOperation
from sparkctl.control.steps.mods import apply_mods
from sparkctl.control.steps.pin import keep_builds, pinned
from sparkctl.errors import SparkctlError
from sparkctl.event_kinds import EventKind
from sparkctl.plan.release import Release

# The rest depends on what runs at the time, and is checked then.
CHECKED_NOW = {"ssh", "binary", "image", "model"}


async def pin_fallbacks(run: RunningOperation, number: int, profile: str | None) -> None:
    context, usable = run.context, []
    known = {tuple(release.nodes): release for release in context.store.releases.fallbacks(number)}
    for release in await read_placements(context, profile) if profile else ():
        try:
            usable.append(await _pin(run, release))
        except SparkctlError as error:
            if (earlier := known.get(tuple(release.nodes))) and earlier.profile == profile:
                usable.append(earlier)
            else:
                where = ", ".join(release.nodes)
                run.record(EventKind.WARNING, f"the fallback {profile} could not serve on {where}: {error}")
    if usable or known:
        context.store.releases.set_fallbacks(number, usable)


async def _pin(run: RunningOperation, release: Release) -> Release:
    context = run.context
    release = release.changed(lambda placed: {"secrets_digest": secrets.digest(placed)})
    states = await context.nodes.fetch_states(release.nodes)
    answers = await gather(context, states.replies, FactsQuery(release.groups(), query_gpu=False))
    release = pinned(release, answers.replies)
    nodes, silent = list(release.nodes.values()), states.failures | answers.failures
    inputs = CheckInput(context.store.cluster_id, nodes, answers.replies, silent, release.groups())
    for finding in run_checks(inputs, CHECKS.keys() - CHECKED_NOW):
        if finding.level == "fail":
            raise SparkctlError(finding.message)
    await keep_builds(context, release, answers.replies)
    return await apply_mods(run, release, answers.replies)

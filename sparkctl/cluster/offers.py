"""The profiles of `gateway.on_demand`, as the gateway is told of them."""

from collections.abc import Callable, Iterator

from sparkctl.cluster.context import Context
from sparkctl.cluster.profiles import declared_profile
from sparkctl.config.gateway import Api, Gateway
from sparkctl.errors import SparkctlError
from sparkctl.gateway.table import Offer
from sparkctl.plan.release import PlacedWorkload

PROBLEM = "on demand"


def offers(
    context: Context, settings: Gateway, has_an_api: Callable[[PlacedWorkload], bool]
) -> Iterator[Offer]:
    problems = []
    for profile in settings.on_demand:
        try:
            served = [placed for placed in declared_profile(context, profile).own if has_an_api(placed)]
        except SparkctlError as error:
            problems.append(f"`gateway.on_demand` cannot offer {profile}: {error}")
            continue
        if not served:
            problems.append(
                f"`gateway.on_demand` cannot offer {profile}: it has no workload that the gateway routes to"
            )
        for placed in served:
            aliases = (placed.settings.api or Api()).aliases
            refusal, until = _refusal(context, profile, placed)
            yield Offer(profile, placed.name, aliases, placed.settings.model, refusal, until)
    context.problems.set(PROBLEM, next(iter(problems), None))


def _refusal(context: Context, profile: str, placed: PlacedWorkload) -> tuple[str | None, float | None]:
    wanted = context.goals.wanted
    if by := next(
        (by for group, by in wanted.displaced.values() if group.workload.name == placed.name), None
    ):
        return f"it makes room for {wanted.releases[by].profile}", None
    if context.store.paused:
        return "supervision is paused, so nothing starts on demand until `sparkctl resume`", None
    reason, until = context.activity.not_on_demand.get(profile, (None, None))
    return reason, until and context.store.clock.to_wall(until)

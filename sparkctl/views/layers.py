"""Describes the layers for `status`, with what the owner should know about each."""

from collections.abc import Iterator

from sparkctl.api import status as api
from sparkctl.api.problems import Problem, ProblemCode
from sparkctl.cluster import secrets
from sparkctl.cluster.context import Context
from sparkctl.cluster.lease import idle_for
from sparkctl.cluster.profiles import declared_base, declared_profile
from sparkctl.cluster.rejected import rejected_file
from sparkctl.errors import ConfigError
from sparkctl.plan.diff import is_declared_alike
from sparkctl.plan.release import Release
from sparkctl.store.records import BASE, FALLBACK, PROFILE, Lease, kind_of
from sparkctl.views.problems import note

# A lease's end takes a moment to be noticed and checked.
OVERDUE_AFTER = 30.0


def describe_layers(context: Context) -> tuple[api.Layer, ...]:
    wanted = context.goals.wanted
    entries = {key: context.store.releases.entry(layer.release) for key, layer in wanted.layers.items()}
    return tuple(
        api.Layer(
            name=key,
            kind=kind_of(key),
            profile=wanted.releases[key].profile,
            release=layer.release,
            known_good=entries[key].known_good,
            down=layer.down,
            lease=describe_lease(context, layer.lease),
            set=entries[key].set if entries[key].trial else (),
            set_in_file=entries[key].trial and _is_as_in_its_file(context, wanted.releases[key]),
        )
        for key, layer in wanted.layers.items()
    )


def _is_as_in_its_file(context: Context, release: Release) -> bool:
    try:
        return is_declared_alike(release, declared_profile(context, release.profile))
    except ConfigError:
        return False


def describe_lease(context: Context, lease: Lease | None) -> api.Lease | None:
    if lease is None:
        return None
    return api.Lease(
        back_to=context.goals.profile_up(lease.back_to),
        ends=lease.ends and context.store.clock.to_wall(lease.ends),
        seconds=lease.seconds,
        until_idle=lease.idle,
        idle_for=None if lease.idle is None else idle_for(context, lease),
    )


def describe_fallback(context: Context) -> api.Fallback | None:
    wanted = context.goals.wanted
    if (layer := wanted.layers.get(FALLBACK)) is None or layer.cause is None:
        return None
    since = context.store.clock.to_wall(layer.cause.since)
    return api.Fallback(wanted.releases[FALLBACK].profile, layer.cause.reason, since)


def rejected_release(context: Context) -> int | None:
    """Return the bad release that `up` of the active profile's file would launch again."""
    wanted = context.goals.wanted
    try:
        declared = (
            declared_profile(context, wanted.releases[PROFILE].profile) if PROFILE in wanted.layers else None
        )
    except ConfigError:
        return None
    return rejected_file(context, declared, wanted.layers[PROFILE].release) if declared else None


def notes_on_layers(context: Context) -> Iterator[Problem]:
    wanted = context.goals.wanted
    for key, layer in wanted.layers.items():
        is_overdue = layer.lease and layer.lease.ends and context.now() > layer.lease.ends + OVERDUE_AFTER
        if is_overdue and not context.store.paused and not context.activity.is_changing(key):
            message = f"the time of {wanted.releases[key].profile} is over, but sparkctl cannot end it yet"
            # `back` is about the active profile, and would switch that.
            remedy = "`sparkctl back` says why" if key == PROFILE else "`sparkctl events` says why"
            yield note(ProblemCode.LEASE_OVERDUE, message, remedy)
    for name, problem in secrets.unreadable(group.workload for group in wanted.groups).items():
        yield note(
            ProblemCode.SECRET_MISSING,
            problem,
            f"put the file back; until then {name} cannot be started again",
            name,
        )


def notes_on_files(context: Context, rejected: int | None) -> Iterator[Problem]:
    wanted = context.goals.wanted
    if (release := wanted.releases.get(PROFILE)) is None or release.trial:
        return
    name, apply = release.profile, f"`sparkctl up {release.profile}` applies the change"
    try:
        differs = not is_declared_alike(release, declared_profile(context, name))
        base, stored = declared_base(context), wanted.releases.get(BASE)
    except ConfigError as error:
        message = f"the file of {name} can no longer be launched: {str(error).splitlines()[0]}"
        yield note(ProblemCode.FILE_INVALID, message)
        return
    if differs and rejected:
        yield _is_rejected(name, rejected)
    elif differs:
        yield note(ProblemCode.FILE_CHANGED, f"the file of {name} differs from what runs", apply)
    if not (is_declared_alike(base, stored) if base and stored else not (base and base.own) and not stored):
        if base and stored and (bad := rejected_file(context, base, wanted.layers[BASE].release)):
            yield _is_rejected(base.profile, bad)
        else:
            yield note(
                ProblemCode.FILE_CHANGED,
                "the file of `base` differs from what runs",
                None if rejected else apply,
            )


def _is_rejected(name: str, release: int) -> Problem:
    return note(
        ProblemCode.FILE_REJECTED,
        f"the file of {name} differs from what runs, and would launch release {release}, which is marked bad",
        f"`sparkctl releases diff {release}` shows what to change back",
    )
